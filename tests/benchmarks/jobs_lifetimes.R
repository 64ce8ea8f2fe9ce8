# The peers of jobs_lifetimes.py. R has no profile for survreg, so each end is found by refitting.
jobs$weibull <- function() {
  library(survival)
  x <- as.matrix(d[grep("^x", names(d))])
  function() {
    fit <- survreg(Surv(d$time, d$died) ~ 0 + cbind(x, 1))
    ends(fit, x, function(rest, shift) survreg(Surv(d$time, d$died) ~ rest + offset(shift)))
  }
}

jobs$nonlinear <- function() {
  library(MASS)
  start <- list(low = 0.5, rise = 3, half = 1, slope = 1)
  function() confint(nls(y ~ low + rise / (1 + (half / dose)^slope), d, start))
}
