# The peers of jobs_lifetimes.py. R has no profile for survreg, so each end is found by refitting.
jobs$weibull <- function() {
  library(survival)
  x <- as.matrix(d[grep("^x", names(d))])
  function() {
    fit <- survreg(Surv(d$time, d$died) ~ 0 + cbind(x, 1))
    ends(fit, x, function(rest, shift) survreg(Surv(d$time, d$died) ~ rest + offset(shift)))
  }
}

# By default R takes times within 1e-8 of each other for ties, which these continuous times are not.
with_survival <- function(job) function() {
  library(survival)
  job
}
curves <- function() survfit(Surv(time, died) ~ arm, d, timefix = FALSE)
cox_fit <- function() coxph(Surv(time, died) ~ x0 + x1 + x2 + x3 + x4, d, timefix = FALSE)

jobs$survival_bands <- with_survival(function() with(curves(), surv[n.event > 0]))
jobs$restricted_means <- with_survival(function() summary(curves(), times = 2, rmean = 2)$table[, "rmean"])
jobs$cox_fit <- with_survival(function() sqrt(diag(vcov(cox_fit()))))
jobs$cox_chances <- with_survival(function() summary(survfit(cox_fit(), d[1:2, ]), times = c(0.5, 1, 2))$surv)
jobs$cox_check <- with_survival(function() log(cox.zph(cox_fit())$table[, "chisq"]))

jobs$nonlinear <- function() {
  library(MASS)
  start <- list(low = 0.5, rise = 3, half = 1, slope = 1)
  function() confint(nls(y ~ low + rise / (1 + (half / dose)^slope), d, start))
}
