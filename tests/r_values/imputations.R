# Imputes simulated data with mice, and pools some models. Run it in this folder.
library(mice)
library(survival)
set.seed(1)
n <- 80
d <- data.frame(x = rnorm(n), z = rnorm(n), arm = factor(sample(letters[1:3], n, TRUE)))
eta <- 0.6 * d$x + 0.3 * d$z + 0.5 * (d$arm == "c")
d$y <- eta + rnorm(n)
d$case <- rbinom(n, 1, plogis(eta))
d$time <- rexp(n, exp(eta))
d$seen <- rbinom(n, 1, 0.8)
d[-3] <- round(d[-3], 4)
d$x[sample(n, 20)] <- NA
d$arm[sample(n, 10)] <- NA
d$y[sample(n, 15)] <- NA
imputed <- mice(d, m = 5, printFlag = FALSE)
write.csv(complete(imputed, "long")[-2], "imputations.csv", row.names = FALSE, quote = FALSE)

pooled <- function(fits) {
  both <- cbind(summary(pool(fits), conf.int = TRUE), pool(fits)$pooled[c("riv", "lambda", "fmi")])
  as.list(both[names(both) != "term"])
}
values <- list(
  linear = pooled(with(imputed, lm(y ~ arm + x + z))),
  logistic = pooled(with(imputed, glm(case ~ arm + x + z, binomial))),
  cox = pooled(with(imputed, coxph(Surv(time, seen) ~ arm + x + z))),
  contrast = pooled(with(imputed, lm(y ~ relevel(arm, "b") + x + z)))
)
jsonlite::write_json(values, "imputations.json", digits = NA)
