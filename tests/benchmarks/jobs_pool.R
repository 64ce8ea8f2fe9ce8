# The peer of jobs_pool.py. peers.R reads this file.

jobs$meta_regression <- function() {
  library(metafor)
  function() {
    fit <- rma(y, sei = se, mods = ~x, data = d, method = "ML")
    confint(fit)
    c(coef(fit), sqrt(fit$tau2))
  }
}
