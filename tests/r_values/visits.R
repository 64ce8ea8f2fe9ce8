# Remakes visits.json from visits.csv, a simulated trial with dropout and missed visits.
# It needs nlme, mmrm (0.3) and jsonlite.
d <- read.csv("visits.csv")
d <- d[!is.na(d$y), ]
d$visit <- factor(d$week)
d$step <- as.integer(d$visit)
d$id <- factor(d$id)

by_gls <- function(correlation, weights = NULL) {
  control <- nlme::glsControl(tolerance = 1e-10, msTol = 1e-12, msMaxIter = 500)
  fit <- nlme::gls(y ~ base + arm * visit, d, correlation, weights, method = "ML", control = control)
  whole <- names(which.max(table(d$id)))
  list(
    llf = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), base = coef(fit)[["base"]],
    correlation = nlme::corMatrix(fit$modelStruct$corStruct)[[whole]],
    pearson = unname(c(resid(fit, type = "pearson"))),
    normalized = unname(c(resid(fit, type = "normalized")))
  )
}

by_mmrm <- function(formula, ...) {
  fit <- mmrm::mmrm(
    formula, d, ...,
    method = "Kenward-Roger", vcov = "Kenward-Roger-Linear",
    optimizer = "nlminb", optimizer_control = list(rel.tol = 1e-13, sing.tol = 1e-16)
  )
  last <- mmrm::df_1d(fit, 1 * (names(coef(fit)) %in% c("armdrug", "armdrug:visit12")))
  c(last[c("est", "se", "df")], list(covariance = unname(mmrm::VarCorr(fit))))
}

values <- list(
  gls = list(
    "us(visit | id)" = by_gls(nlme::corSymm(form = ~ step | id), nlme::varIdent(form = ~ 1 | visit)),
    "ar1(visit | id)" = by_gls(nlme::corAR1(form = ~ step | id)),
    "ar1(week | id)" = by_gls(nlme::corAR1(0.5, form = ~ week | id)),
    "ar1(day | id)" = by_gls(nlme::corCAR1(0.9, form = ~ day | id)),
    "weighted" = by_gls(nlme::corAR1(form = ~ step | id), nlme::varFixed(~ I(1 / w)))
  ),
  mmrm = list(
    "us(visit | id)" = by_mmrm(y ~ base + arm * visit + us(visit | id)),
    "ar1(visit | id)" = by_mmrm(y ~ base + arm * visit + ar1(visit | id))
  )
)
jsonlite::write_json(values, "visits.json", auto_unbox = TRUE, digits = I(9))
