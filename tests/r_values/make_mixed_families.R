# Simulates mixed_families.csv, and writes R's fits of it to mixed_families.json.
#
# Run `Rscript make_mixed_families.R` in this folder. tests/models/test_mixed_families.py and
# test_group_effects.py read the two files. Each case has the maximised log-likelihood, the
# coefficient of x, the variances, and the random effects with their conditional standard errors.

suppressMessages({ library(lme4); library(glmmTMB); library(ordinal) })
options(warn = 2)  # A fit that warns must not become a reference value.

set.seed(3)
n <- 120
g <- sample(10, n, TRUE); h <- sample(6, n, TRUE); x <- rnorm(n); z <- rnorm(n)
eta <- 0.4 * x + 0.8 * rnorm(10)[g] + 0.5 * rnorm(6)[h] + 0.4 * rnorm(10)[g] * z
count <- rnbinom(n, size = 4, mu = exp(1.2 + eta))
write.csv(round(data.frame(
  g, h, x, z, count, zeros = count * rbinom(n, 1, plogis(1 + z)),
  level = findInterval(1.5 * eta + rlogis(n), c(-1.5, 0, 1.5)), size = rgamma(n, 4, exp(-eta)),
  share = pmin(pmax(rbeta(n, 12 * plogis(eta), 12 * plogis(-eta)), 0.001), 0.999),
  y = eta + 0.6 * rnorm(n), case = rbinom(n, 1, plogis(1.5 * eta))
), 4), "mixed_families.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("mixed_families.csv")

triangles <- function(matrices) unname(unlist(lapply(matrices, function(v) v[upper.tri(v, diag = TRUE)])))
by_tmb <- function(formula, family, data = d, ...) {
  m <- glmmTMB(formula, data, family, ...)
  list(
    llf = as.numeric(logLik(m)), x = unname(fixef(m)$cond["x"]), variances = triangles(VarCorr(m)$cond),
    modes = as.data.frame(ranef(m))$condval, fitted = head(fitted(m), 5)
  )
}
by_clmm <- function(formula, ...) {
  m <- clmm(formula, d, ...)
  list(
    llf = as.numeric(logLik(m)), x = unname(coef(m)["x"]), variances = triangles(VarCorr(m)),
    modes = unname(unlist(ranef(m)))
  )
}
by_lme4 <- function(m) {
  effects <- as.data.frame(ranef(m))
  list(
    llf = as.numeric(logLik(m)), modes = effects$condval, errors = effects$condsd,
    fitted = unname(head(fitted(m), 5)), pearson = unname(head(residuals(m, "pearson"), 5)),
    deviance = unname(head(residuals(m, "deviance"), 5))
  )
}
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

cases <- list(
  nb1 = by_tmb(count ~ x + (1 | g), nbinom1),
  zip = by_tmb(zeros ~ x + (1 | g) + (1 | h), poisson, ziformula = ~1),
  zinb = by_tmb(zeros ~ x + (1 | g), nbinom2, ziformula = ~z),
  truncated = by_tmb(count ~ x + (1 | g), truncated_poisson, d[d$count > 0, ]),
  gamma = by_tmb(size ~ x + z + (z | g), Gamma("log")),
  beta = by_tmb(share ~ x + (1 | g), beta_family(), dispformula = ~z),
  ordinal = by_clmm(factor(level) ~ x + (1 | g), nAGQ = 25),
  ordinal_crossed = by_clmm(factor(level) ~ x + (1 | g) + (1 | h), link = "probit"),
  linear = by_lme4(lmer(y ~ x + z + (z | g) + (1 | h), d, REML = FALSE, control = do.call(lmerControl, tight))),
  logit = by_lme4(glmer(case ~ x + (1 | g), d, binomial, nAGQ = 25, control = do.call(glmerControl, tight))),
  poisson = by_lme4(glmer(count ~ x + z + (z | g) + (1 | h), d, poisson, control = do.call(glmerControl, c(tight, tolPwrss = 1e-13))))
)
packages <- c("lme4", "glmmTMB", "ordinal")
versions <- sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "mixed_families.json", digits = 8, auto_unbox = TRUE, pretty = TRUE)
