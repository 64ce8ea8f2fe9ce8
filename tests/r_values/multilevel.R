# metafor's multilevel meta-analyses of simulated effects, for tests/entry_points/test_multilevel.py.
# Run `Rscript multilevel.R` in this folder.
library(metafor)
set.seed(4)
study <- rep(1:9, c(1, 2, 6, 3, 4, 1, 5, 3, 5))
d <- data.frame(study, lab = (study + 1) %/% 2, outcome = sample(1:4, 30, TRUE))
d$x <- round(rnorm(30) + rnorm(9)[study], 2)
d$se <- round(runif(30, 0.05, 0.4), 2)
shared <- rnorm(9, 0, 0.4)[study] + rnorm(4, 0, 0.3)[d$outcome] + rnorm(5, 0, 0.5)[d$lab]
d$y <- round(0.3 + 0.2 * d$x + shared + rnorm(30, 0, sqrt(d$se^2 + 0.04)), 3)
write.csv(d, "multilevel.csv", row.names = FALSE)
d$row <- 1:30

values <- function(mods, random) {
  fit <- rma.mv(d$y, d$se^2, mods = mods, random = random, data = d, method = "ML",
                control = list(rel.tol = 1e-10))
  ends <- sapply(seq_along(fit$sigma2), function(i) {
    confint(fit, sigma2 = i, control = list(tol = 1e-9))$random[2, 2:3]
  })
  list(params = unname(c(coef(fit), sqrt(fit$sigma2))), bse = I(fit$se), llf = c(logLik(fit)),
       q = fit$QE, tau_ends = t(ends))
}
jsonlite::write_json(list(
  "~ 1 + (1 | study)" = values(~1, ~ 1 | study / row),
  "~ x + (1 | study)" = values(~x, ~ 1 | study / row),
  "~ x + (1 | lab/study)" = values(~x, ~ 1 | lab / study / row),
  "~ x + (1 | study) + (1 | outcome)" = values(~x, list(~ 1 | study, ~ 1 | outcome, ~ 1 | row)),
  "x + (1 | study)" = values(~x, ~ 1 | study)
), "multilevel.json", digits = 9, auto_unbox = TRUE)
