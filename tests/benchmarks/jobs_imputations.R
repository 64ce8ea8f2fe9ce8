# The peers of jobs_imputations.py. peers.R reads this file.

pooled_by_mice <- function(fit_each) function() {
  library(mice)
  # mice wants the data from before the imputing too, as imputation 0.
  before <- d[d$imputation == 0, ]
  before$x[before$x != d$x[d$imputation == 1]] <- NA
  before$imputation <- -1
  long <- rbind(before, d)
  long$imputation <- long$imputation + 1
  imputed <- as.mids(long, .imp = "imputation")
  function() {
    table <- summary(pool(fit_each(imputed)), conf.int = TRUE)
    c(table[["2.5 %"]], table[["97.5 %"]])
  }
}

jobs$imputed_linear <- pooled_by_mice(function(i) with(i, lm(y ~ x + u + v + w)))
jobs$imputed_logistic <- pooled_by_mice(function(i) with(i, glm(y ~ x + u + v + w, binomial)))
