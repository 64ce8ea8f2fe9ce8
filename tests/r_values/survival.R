# Writes survival.json, with the values of R's survival package on the two studies that we ship.
#
# Run `Rscript survival.R` in this folder. tests/models/test_survival_against_r.py reads the file.

library(survival)
v <- read.csv("../../datasets/veteran/veteran.csv")
h <- read.csv("../../datasets/heart/heart.csv")
v$w <- 0.5 + (seq_len(nrow(v)) %% 7) / 3
h$w <- 0.5 + (h$patient %% 7) / 3
tight <- coxph.control(1e-12, 1e-13)

curves <- function(fit, time) {
  steps <- summary(fit)
  table <- summary(fit, rmean = time)$table
  list(at_risk = steps$n.risk, survival = steps$surv, se = steps$std.err, median = table[, "median"],
       rmst = table[, "rmean"], rmst_se = table[, "se(rmean)"], at = summary(fit, times = time)$surv)
}

cox <- function(fit, new) {
  chances <- lapply(seq_len(nrow(new)), function(i) {
    found <- summary(survfit(fit, new[i, ], conf.type = "log-log"), times = c(30, 180))
    cbind(found$surv, found$std.err, found$lower, found$upper)
  })
  base <- basehaz(fit, centered = FALSE)
  list(params = coef(fit), bse = sqrt(diag(vcov(fit))), llf = fit$loglik[2],
       martingale = residuals(fit), schoenfeld_squares = colSums(residuals(fit, "schoenfeld")^2),
       hazard = setdiff(base$hazard, 0), zph = cox.zph(fit)$table, scaled = apply(cox.zph(fit)$y, 2, range),
       chances = do.call(rbind, chances))
}

weibull <- survreg(Surv(days, died) ~ arm + karnofsky, v, weights = w)
# With robust = TRUE, survreg leaves the weights out of its scores, so the sandwich is made here.
influences <- v$w * residuals(weibull, "dfbeta")
values <- list(
  curves = list(
    veteran = curves(survfit(Surv(days, died) ~ arm, v), 200),
    heart = curves(survfit(Surv(start, stop, died) ~ surgery, h), 200)
  ),
  cox = list(
    plain = cox(coxph(Surv(days, died) ~ arm + karnofsky + age, v, control = tight), v[c(1, 100), ]),
    strata = cox(coxph(Surv(days, died) ~ arm + karnofsky + strata(prior), v, control = tight), v[c(1, 2), ]),
    breslow = cox(coxph(Surv(days, died) ~ arm + age, v, ties = "breslow", control = tight), v[c(1, 100), ]),
    entry = cox(coxph(Surv(start, stop, died) ~ transplant + age, h, control = tight), h[c(1, 4), ]),
    weighted = cox(coxph(Surv(days, died) ~ arm + age, v, weights = w, robust = TRUE, control = tight), v[c(1, 100), ]),
    clustered = cox(coxph(Surv(start, stop, died) ~ transplant + age, h, weights = w, cluster = patient,
                          control = tight), h[c(1, 4), ])
  ),
  factor_zph = cox.zph(coxph(Surv(days, died) ~ cell + arm * karnofsky, v, control = tight))$table,
  weibull = list(params = coef(weibull), bse = sqrt(colSums(influences^2))[1:3], llf = weibull$loglik[2])
)
jsonlite::write_json(values, "survival.json", digits = I(10), auto_unbox = TRUE, na = "null")
