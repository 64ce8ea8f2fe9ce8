# The peers of jobs_glmm.py. Their standard deviations are turned into variances, which go last.
jobs$random_intercept <- function() {
  library(glmmTMB)
  function() {
    fit <- glmmTMB(y ~ x0 + x1 + x2 + x3 + (1 | g), d, binomial)
    ends <- confint(fit, method = "uniroot")[, 1:2]
    rbind(ends[1:5, ], exp(2 * ends[6, ]))
  }
}

jobs$crossed <- function() {
  library(lme4)
  function() {
    fit <- lmer(y ~ x0 + x1 + x2 + x3 + (1 | g) + (1 | h), d, REML = FALSE)
    ends <- confint(fit, oldNames = FALSE)
    rbind(ends[4:8, ], ends[c("sd_(Intercept)|g", "sd_(Intercept)|h", "sigma"), ]^2)
  }
}
