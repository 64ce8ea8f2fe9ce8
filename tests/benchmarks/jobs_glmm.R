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

# These find only the slopes' intervals, whereas ours finds every parameter's.
slopes_by_tmb <- function(family, ...) {
  library(glmmTMB)
  function() {
    fit <- glmmTMB(y ~ x0 + x1 + x2 + x3 + (1 | g), d, family, ...)
    confint(fit, 2:5, method = "uniroot")[, 1:2]
  }
}
jobs$mixed_inflated <- function() slopes_by_tmb(glmmTMB::nbinom1, ziformula = ~1)
jobs$mixed_gamma <- function() slopes_by_tmb(Gamma("log"))
jobs$mixed_beta <- function() slopes_by_tmb(glmmTMB::beta_family())

# clmm has only Wald's intervals, so each end is found by refitting with an offset.
jobs$mixed_ordinal <- function() {
  library(ordinal)
  x <- as.matrix(d[grep("^x", names(d))])
  y <- factor(d$y)
  g <- factor(d$g)
  function() {
    fit <- clmm(y ~ x + (1 | g))
    errors <- sqrt(diag(vcov(fit)))[names(fit$beta)]
    t(sapply(seq_len(ncol(x)), function(j) sapply(c(-1, 1), function(side) {
      excess <- function(b) {
        held <- clmm(y ~ x[, -j] + offset(b * x[, j]) + (1 | g), Hess = FALSE)
        logLik(fit) - logLik(held) - qchisq(0.95, 1) / 2
      }
      around <- fit$beta[j] + side * errors[j] * c(1.8, 2.2)
      uniroot(excess, around, tol = 1e-3 * errors[j], extendInt = "yes")$root
    })))
  }
}
