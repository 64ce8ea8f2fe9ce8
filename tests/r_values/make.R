# Simulates data.csv, and writes R's profile likelihoods for it to values.json.
#
# Run `Rscript make.R` in this folder. tests/models/test_r_values.py reads the two files, and needs no R.
# Each case is a function of b: it fixes the coefficient of x at b, maximises over all the other
# parameters with an established R function, and returns the log-likelihood. From that come
#   llf      the maximum, with the constants of statsmodels' `loglike`;
#   mle      the coefficient of x there;
#   log_lr0  the log-likelihood that is lost at b = 0;
#   si8      the two values of b at which the likelihood is 1/8 of its maximum.

PACKAGES <- c("MASS", "VGAM", "glmmTMB", "lme4", "mgcv", "nlme", "ordinal", "pscl", "survival")
library(survival)
options(warn = 2)  # A fit that warns must not become a reference value.

simulate <- function(n = 120) {
  set.seed(1)
  x <- rnorm(n)
  z <- 0.4 * x + rnorm(n)
  g <- rep(seq_len(n / 8), each = 8)
  t <- runif(n, 0.5, 2)
  eta <- 0.4 * x - 0.3 * z
  count <- rnbinom(n, size = 3, mu = t * exp(1.2 + eta))
  amount <- rgamma(n, shape = 4, rate = 4 / exp(1 + eta))
  series <- eta + as.numeric(arima.sim(list(ar = 0.6, ma = 0.4), n))
  columns <- data.frame(
    x, z, g, t, count, amount, series,
    y = eta + rt(n, 5),
    case = rbinom(n, 1, plogis(2 * eta)),
    sparse = count * rbinom(n, 1, plogis(1 - z)),
    claim = rgamma(n, shape = rpois(n, exp(eta)), rate = 1),
    level = findInterval(2 * eta + rlogis(n), c(-0.7, 0.7)),
    share = rbeta(n, 9 * plogis(eta), 9 * plogis(-eta)),
    grouped = eta + rnorm(n / 8)[g] + rnorm(n / 8)[g] * z + rnorm(n),
    day = ceiling(3 * amount),  # Whole days, so that there are ties.
    entry = floor(runif(n) * 2 * amount),
    half = g %% 2,
    gappy = replace(series, c(7, 40, 41), NA)
  )
  round(columns, 4)
}
write.csv(simulate(), "data.csv", row.names = FALSE, quote = FALSE, na = "")
d <- read.csv("data.csv")

# ---- Fitters. In a formula, `fixed` is b times x. ---------------------------------------------

at <- function(b) transform(d, fixed = b * x)

by_loglik <- function(fitter, formula, ..., rows = TRUE) function(b) {
  logLik(do.call(fitter, list(formula, data = at(b)[rows, ], ...)))
}

GLM_CONTROL <- glm.control(epsilon = 1e-13, maxit = 200)
by_glm <- function(formula, family) by_loglik(glm, formula, family = family, control = GLM_CONTROL)

# The coefficients do not depend on the scale, which is then maximised out of R's density.
by_scaled_glm <- function(formula, family, log_density) function(b) {
  fit <- glm(formula, family, at(b), control = GLM_CONTROL)
  loglik <- function(scale) sum(log_density(fit$y, fitted(fit), scale))
  optimize(loglik, c(0.01, 10), maximum = TRUE, tol = 1e-10)$objective
}

by_tmb <- function(formula, family, ...) by_loglik(glmmTMB::glmmTMB, formula, family = family, ...)
by_pscl <- function(fitter, formula, ...) by_loglik(fitter, formula, reltol = 1e-15, ...)
by_clm <- function(link) by_loglik(ordinal::clm, factor(level) ~ z + offset(fixed), link = link)

by_cox <- function(formula, ties, data = at) function(b) {
  coxph(formula, data(b), ties = ties, control = coxph.control(1e-12, 1e-13))$loglik[2]
}

by_survreg <- function(dist) {
  control <- survreg.control(rel.tolerance = 1e-13)
  by_loglik(survreg, Surv(amount, case) ~ z + offset(fixed), dist = dist, control = control)
}

by_lmer <- function(formula) {
  control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-9))
  by_loglik(lme4::lmer, formula, REML = FALSE, control = control)
}

by_arima <- function(response, ...) function(b) {
  control <- list(reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 4))
  arima(d[[response]] - b * d$x, xreg = d$z, method = "ML", optim.control = control, ...)$loglik
}

# For counts that have a density in R, but no fitter.
by_density <- function(log_density) function(b) {
  loss <- function(p) -sum(log_density(d$count, exp(p[1] + p[2] * d$z + b * d$x), exp(p[3])))
  -nlminb(c(1, 0, -1), loss, control = list(rel.tol = 1e-13))$objective
}

# A multinomial logit is a conditional logit with a row for each outcome. This fixes outcome 2's x.
by_outcome <- function(b) {
  long <- merge(transform(d, id = seq_along(x)), data.frame(outcome = 0:2))
  transform(long, one = as.numeric(outcome == 1), two = as.numeric(outcome == 2), time = 1,
            fixed = b * x * (outcome == 2))
}

# Given its total, a group's counts are multinomial, with the shares of a fixed-effects fit.
conditional_poisson <- function(b) {
  mu <- fitted(glm(count ~ factor(g) + z + offset(fixed), poisson, at(b), control = GLM_CONTROL))
  sum(d$count * log(mu / ave(mu, d$g, FUN = sum)))
}

# ---- Cases, under the names that the test gives them. -----------------------------------------

binary <- case ~ z + offset(fixed)
counts <- count ~ z + offset(fixed)
rates <- count ~ z + offset(fixed + log(t))
amounts <- amount ~ z + offset(fixed)
zeros <- sparse ~ z + offset(fixed) | z

CASES <- list(
  "OLS" = by_loglik(lm, y ~ z + offset(fixed)),
  "WLS" = by_loglik(lm, y ~ z + offset(fixed), weights = d$t),
  "GLS" = by_loglik(nlme::gls, I(series - fixed) ~ z, method = "ML",
                    correlation = nlme::corAR1(0.5, fixed = TRUE)),
  "GLM binomial cloglog" = by_glm(binary, binomial("cloglog")),
  "GLM Gaussian log" = by_glm(amounts, gaussian("log")),
  "GLM inverse Gaussian log" = by_glm(amounts, inverse.gaussian("log")),
  "GLM Gamma log" = by_scaled_glm(amounts, Gamma("log"), function(y, mu, scale)
    dgamma(y, shape = 1 / scale, scale = mu * scale, log = TRUE)),
  "GLM Tweedie" = by_scaled_glm(claim ~ z + offset(fixed), mgcv::Tweedie(1.5, "log"),
    function(y, mu, scale) mgcv::ldTweedie(y, mu, p = 1.5, phi = scale)[, 1]),
  "Logit" = by_glm(binary, binomial("logit")),
  "Probit" = by_glm(binary, binomial("probit")),
  "Poisson" = by_glm(rates, poisson()),
  "NegativeBinomial" = by_loglik(MASS::glm.nb, rates, control = glm.control(1e-11, 200)),
  "NegativeBinomial nb1" = by_tmb(counts, glmmTMB::nbinom1),
  "NegativeBinomial geometric" = by_glm(counts, MASS::negative.binomial(1)),
  "NegativeBinomialP" = by_density(function(y, mu, alpha)
    dnbinom(y, size = mu^(2 - 1.5) / alpha, mu = mu, log = TRUE)),
  "GeneralizedPoisson" = by_tmb(counts, glmmTMB::genpois),
  "GeneralizedPoisson p=2" = by_density(function(y, mu, alpha)
    VGAM::dgenpois2(y, mu, alpha, log = TRUE)),
  "ZeroInflatedPoisson" = by_pscl(pscl::zeroinfl, zeros, link = "probit"),
  "ZeroInflatedNegativeBinomialP" = by_pscl(pscl::zeroinfl, zeros, dist = "negbin"),
  "ZeroInflatedGeneralizedPoisson" =
    by_tmb(sparse ~ z + offset(fixed), glmmTMB::genpois, ziformula = ~1),
  "TruncatedLFPoisson" = by_tmb(counts, glmmTMB::truncated_poisson, rows = d$count > 0),
  "TruncatedLFNegativeBinomialP" = by_tmb(counts, glmmTMB::truncated_nbinom2, rows = d$count > 0),
  "HurdleCountModel" = by_pscl(pscl::hurdle, sparse ~ z + offset(fixed) | x + z, dist = "negbin",
                               zero.dist = "poisson"),
  "MNLogit" = by_cox(Surv(time, level == outcome) ~ one + two + one:x + one:z + two:z +
                       offset(fixed) + strata(id), "exact", by_outcome),
  "OrderedModel probit" = by_clm("probit"),
  "OrderedModel logit" = by_clm("logit"),
  "BetaModel" = by_tmb(share ~ z + offset(fixed), glmmTMB::beta_family),
  "PHReg" = by_cox(Surv(day, case) ~ z + offset(fixed), "breslow"),
  "PHReg Efron strata entry" =
    by_cox(Surv(entry, day, case) ~ z + offset(fixed) + strata(half), "efron"),
  "Weibull" = by_survreg("weibull"),
  "LogNormal" = by_survreg("lognormal"),
  "LogLogistic" = by_survreg("loglogistic"),
  "Nonlinear" = by_loglik(nls, amount ~ a * exp(fixed) + c * z, start = list(a = 3, c = 0),
                          weights = d$t),
  "ConditionalLogit" = by_cox(Surv(0 * x + 1, case) ~ z + offset(fixed) + strata(g), "exact"),
  "ConditionalPoisson" = conditional_poisson,
  "MixedLM" = by_lmer(I(grouped - fixed) ~ z + (1 | g)),
  "MixedLM slope" = by_lmer(I(grouped - fixed) ~ z + (z | g)),
  "ARIMA" = by_arima("series", order = c(1, 0, 1)),
  "SARIMAX gaps" = by_arima("gappy", order = c(2, 0, 0)),
  "GenericLikelihoodModel" = by_loglik(survreg, Surv(y - fixed) ~ z, dist = "t", parms = 4,
                                       control = survreg.control(rel.tolerance = 1e-13))
)

summarise <- function(name) {
  message(name)
  loglik <- function(b) as.numeric(CASES[[name]](b))
  solve <- function(f, from, way) {
    uniroot(f, from + c(0, 0.1), extendInt = way, tol = 1e-11)$root
  }
  # The root of a five-point slope has more digits than a search for the highest value would give.
  slope <- function(b) sum(c(1, -8, 8, -1) * sapply(b + 0.005 * c(-2, -1, 1, 2), loglik))
  mle <- solve(slope, 0.3, "downX")
  llf <- loglik(mle)
  end <- function(side) {
    mle + side * solve(function(away) llf - loglik(mle + side * away) - log(8), 0, "upX")
  }
  list(llf = llf, mle = mle, log_lr0 = llf - loglik(0), si8 = c(end(-1), end(1)))
}

values <- list(
  made_with = c(R = R.version.string, lapply(setNames(nm = PACKAGES), packageDescription,
                                             fields = "Version")),
  cases = lapply(setNames(nm = names(CASES)), summarise)
)
jsonlite::write_json(values, "values.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
