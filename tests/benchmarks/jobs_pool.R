# The peer of jobs_pool.py. peers.R reads this file.

jobs$meta_regression <- function() {
  library(metafor)
  function() {
    fit <- rma(y, sei = se, mods = ~x, data = d, method = "ML")
    confint(fit)
    c(coef(fit), sqrt(fit$tau2))
  }
}

jobs$multilevel_meta_analysis <- function() {
  library(metafor)
  d$effect <- seq_len(nrow(d))
  function() {
    fit <- rma.mv(y, se^2, mods = ~x, random = ~ 1 | study / effect, data = d, method = "ML")
    ends <- confint(fit)
    c(coef(fit), sqrt(fit$sigma2), ends[[1]]$random[2, 2:3], ends[[2]]$random[2, 2:3])
  }
}
