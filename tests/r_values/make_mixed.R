# Simulates mixed.csv, and writes lme4's and glmmTMB's fits of it to mixed.json.
#
# Run `Rscript make_mixed.R` in this folder. tests/models/test_generalised_mixed.py reads the two files.
# For each case it keeps the maximised log-likelihood, the coefficient of x, the variance parameters
# in our order, and the log-likelihood that is lost without x.

suppressMessages({ library(lme4); library(glmmTMB) })
options(warn = 2)  # A fit that warns must not become a reference value.

set.seed(2)
n <- 240
g <- sample(12, n, TRUE); h <- sample(9, n, TRUE); room <- sample(3, n, TRUE)
x <- rnorm(n); z <- rnorm(n); t <- runif(n, 0.5, 2)
eta <- 0.4 * x + rnorm(12)[g] + 0.5 * rnorm(12)[g] * z + 0.5 * rnorm(9)[h] + 0.5 * rnorm(36)[3 * g - 3 + room]
sick <- rbinom(n, 6, plogis(eta))
write.csv(round(data.frame(
  g, h, room, x, z, t, sick, healthy = 6 - sick, case = rbinom(n, 1, plogis(eta)),
  count = rnbinom(n, size = 3, mu = t * exp(1 + eta)), y = eta + rnorm(n) / sqrt(t)
), 4), "mixed.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("mixed.csv")

triangles <- function(matrices) unlist(lapply(matrices, function(v) {
  if (identical(attr(v, "blockCode"), c(diag = 0))) diag(v) else v[upper.tri(v, diag = TRUE)]
}))
describe <- function(fitter, formula, variances) {
  fit <- fitter(formula)
  list(
    llf = fit$llf, x = fit$x, variances = unname(variances(fit$model)),
    log_lr0 = fit$llf - fitter(update(formula, . ~ . - x))$llf
  )
}

# With nAGQ > 1, glmer's log-likelihood is measured from that of the saturated model.
by_glmer <- function(formula, family, saturated) describe(function(f) {
  m <- glmer(f, d, family, nAGQ = 25, control = glmerControl("bobyqa"))
  list(model = m, llf = as.numeric(logLik(m)) + saturated, x = unname(fixef(m)["x"]))
}, formula, function(m) triangles(VarCorr(m)))

by_tmb <- function(formula, family) describe(function(f) {
  m <- glmmTMB(f, d, family)
  list(model = m, llf = as.numeric(logLik(m)), x = unname(fixef(m)$cond["x"]))
}, formula, function(m) c(triangles(VarCorr(m)$cond), if (identical(family, nbinom2)) 1 / sigma(m)))

by_lmer <- function(formula, groups, w = rep(1, n)) describe(function(f) {
  m <- do.call(lmer, list(f, d, REML = FALSE, weights = w, control = lmerControl("bobyqa")))
  list(model = m, llf = as.numeric(logLik(m)), x = unname(fixef(m)["x"]))
}, formula, function(m) triangles(VarCorr(m)[groups]))

of_trials <- sum(dbinom(d$sick, 6, d$sick / 6, log = TRUE))
cases <- list(
  logit = by_glmer(case ~ x + (1 | g), binomial, 0),
  probit = by_glmer(cbind(sick, healthy) ~ x + (1 | g), binomial("probit"), of_trials),
  poisson = by_glmer(count ~ x + offset(log(t)) + (1 | g), poisson, sum(dpois(d$count, d$count, log = TRUE))),
  laplace = by_tmb(cbind(sick, healthy) ~ x + (1 | g), binomial("cloglog")),
  slope = by_tmb(cbind(sick, healthy) ~ x + z + (z | g), binomial),
  independent = by_tmb(count ~ x + z + (z || g), poisson),
  nested = by_tmb(count ~ x + (1 | g) + (1 | g:room), poisson),
  crossed = by_tmb(count ~ x + offset(log(t)) + (1 | g) + (1 | h), nbinom2),
  linear_crossed = by_lmer(y ~ x + z + (z | g) + (1 | h), c("g", "h")),
  linear_weighted = by_lmer(y ~ x + offset(z) + (1 | g / room), c("g", "room:g"), d$t)
)
versions <- sapply(c("lme4", "glmmTMB"), function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "mixed.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
