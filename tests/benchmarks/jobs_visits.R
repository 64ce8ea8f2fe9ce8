# The peers of jobs_visits.py.

visit_contrasts <- function(fit) {
  library(nlme)
  library(emmeans)
  d$visit <<- factor(d$week)
  d$step <<- as.integer(d$visit)
  function() {
    ends <- confint(pairs(emmeans(fit(), ~ arm | visit, data = d), reverse = TRUE))
    c(ends$lower.CL, ends$upper.CL)
  }
}

jobs$unstructured_visits <- function() {
  visit_contrasts(function() {
    gls(y ~ base + arm * visit, d, corSymm(form = ~ step | id), varIdent(form = ~ 1 | visit))
  })
}

jobs$autoregressive_visits <- function() {
  visit_contrasts(function() gls(y ~ base + arm * visit, d, corAR1(form = ~ step | id)))
}
