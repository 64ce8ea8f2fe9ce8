# The peers of jobs_repeated.py.

with_donors <- function(x) {
  design <- model.matrix(~ group + time, d)
  correlation <- limma::duplicateCorrelation(x, design, block = d$donor)$consensus.correlation
  fit <- limma::eBayes(limma::lmFit(x, design, block = d$donor, correlation = correlation))
  c(fit$coefficients[, "group"], fit$p.value[, c("group", "time")])
}

jobs$duplicate_correlation <- function() {
  library(limma)
  library(statmod)
  x <- features()
  function() with_donors(x)
}

# The second half of the features are the weights of the first.
jobs$weighted_limma <- function() {
  library(limma)
  both <- features()
  first <- seq_len(nrow(both) / 2)
  x <- both[first, ]
  weights <- both[-first, ]
  design <- model.matrix(~ group + age, d)
  function() eBayes(lmFit(x, design, weights = weights))$p.value[, "group"]
}
