# Simulates an unbalanced factorial, and writes it to quantities.json with emmeans' and car's values.
#
# Run `Rscript quantities.R` in this folder. tests/evidence/test_quantities_against_r.py reads the file.

suppressMessages({library(emmeans); library(car); library(lmerTest); library(survival); library(survey)})
set.seed(2)
n <- 72
d <- data.frame(a = factor(sample(c("p", "q", "r"), n, TRUE)), b = factor(sample(c("u", "v"), n, TRUE, c(0.6, 0.4))),
                x = round(runif(n, 1, 9), 2), s = rbinom(n, 1, 0.3), g = rep(1:12, each = 6))
eta <- 0.5 * (d$a == "q") + 0.4 * (d$b == "v") + 0.3 * log(d$x) - 0.5
d$y <- round(eta + rnorm(12)[d$g] + rnorm(n), 3)
d$case <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(1 + eta))
d$time <- round(rexp(n, exp(eta)), 5)

d$w <- round(runif(n, 0.5, 4) * (1 + 2 * d$s), 2)
d$share <- round(plogis(d$y), 3)
d$strain <- paste0(d$a, ifelse(d$a == "p", d$g %% 3, d$g %% 2))
d$plot <- paste0("n", substring(d$strain, 2))

# The estimate, its standard error, and the two ends.
columns <- function(grid, ...) {
  table <- as.data.frame(confint(grid, adjust = "none", ...))
  unname(as.matrix(table[, ncol(table) - c(4, 3, 1, 0)]))
}
pvalues <- function(table) as.list(setNames(table[[ncol(table)]], rownames(table)))
steps <- function(grid) contrast(grid, "revpairwise")
emm_options(msg.interaction = FALSE, lmer.df = "satterthwaite")

linear <- lm(y ~ a * b + a * log(x) + s, d)
logit <- glm(case ~ a * b + x, binomial, d, control = list(epsilon = 1e-13))
quasi <- glm(count ~ a * b + x, quasipoisson, d, control = list(epsilon = 1e-13))
mixed <- lmer(y ~ a * b + x + (1 | g), d, REML = FALSE)
cox <- coxph(Surv(time) ~ a * b + x, d, ties = "breslow")
holed <- lm(y ~ a * b, subset(d, a != "r" | b != "v"))
weighted <- lm(y ~ a * b + s, d, weights = w)
nested <- lm(y ~ a / strain + b, d)
survey <- svyglm(case ~ a * x + s, svydesign(~1, weights = ~w, data = d), family = quasibinomial, control = list(epsilon = 1e-11))
standardised <- sapply(levels(d$a), \(level) coef(svymean(~risk, update(survey$survey.design,
  risk = predict(survey, transform(d, a = level), type = "response", se.fit = FALSE)[]))))
undone <- function(left, tran = NULL) {
  grid <- ref_grid(eval(bquote(lm(.(str2lang(left)) ~ a * b + x, d))))
  columns(emmeans(if (is.null(tran)) grid else update(grid, tran = tran), "a", type = "response"))
}
values <- list(
  versions = sapply(c("emmeans", "car", "lmerTest", "survey"), \(p) format(packageVersion(p)), simplify = FALSE),
  data = d,
  equal = columns(emmeans(linear, "a")),
  proportional = columns(emmeans(linear, "a", weights = "proportional")),
  by_at = columns(emmeans(linear, "a", by = c("b", "x"), at = list(x = c(2, 5)))),
  pairs = columns(steps(emmeans(linear, "a", by = "b"))),
  control = columns(contrast(emmeans(linear, "a"), "trt.vs.ctrl", ref = 2)),
  robust = columns(steps(emmeans(linear, "a", vcov. = sandwich::vcovHC(linear, "HC3")))),
  response = columns(emmeans(logit, "a", type = "response")),
  mixed = columns(steps(emmeans(mixed, "a"))),
  mixed_reml = columns(steps(emmeans(update(mixed, REML = TRUE), "a"))),
  cox = columns(steps(emmeans(cox, "a"))),
  holed = columns(emmeans(holed, "a")),
  proportional_at = columns(emmeans(linear, "b", weights = "proportional", at = list(a = c("p", "r"), x = c(2, 5)))),
  proportional_held = columns(emmeans(linear, "a", weights = "proportional", at = list(a = c("p", "r"), b = "v"))),
  weighted = columns(emmeans(weighted, "a", weights = "proportional")),
  weighted_cells = columns(emmeans(weighted, "a", weights = "cells")),
  nested = list(a = columns(emmeans(nested, "a")), b = columns(emmeans(nested, "b")),
                strain = columns(emmeans(nested, "strain")), pairs = columns(steps(emmeans(nested, "a"))),
                proportional = columns(emmeans(nested, "a", weights = "proportional"))),
  survey = list(risks = unname(standardised), mean_x = unname(coef(svymean(~x, survey$survey.design))),
                coefficients = as.list(coef(survey))),
  undone = list(`np.log(time)` = undone("log(time)"), `np.log10(time)` = undone("log10(time)"),
                `np.log2(time)` = undone("log2(time)"), `np.sqrt(time)` = undone("sqrt(time)"),
                `np.log(count + 1)` = undone("log(count + 1)"), `np.log1p(count)` = undone("log1p(count)"),
                `I(2 * np.sqrt(count + 0.5))` = undone("2 * sqrt(count + 0.5)"),
                `np.arcsin(np.sqrt(share))` = undone("asin(sqrt(share))", make.tran("asin.sqrt")),
                `np.log(share / (1 - share))` = undone("qlogis(share)", "logit"),
                `I(1 / w)` = undone("I(1 / w)", "inverse"),
                `boxcox(time, 0.25)` = undone("I((time^0.25 - 1) / 0.25)", make.tran("boxcox", 0.25))),
  anova = list(linear = pvalues(Anova(linear)), holed = pvalues(Anova(holed)),
               quasi = pvalues(Anova(quasi, test.statistic = "F"))),
  deviances = list(logit = as.list(setNames(Anova(logit)[[1]], rownames(Anova(logit)))),
                   cox = as.list(setNames(Anova(cox)[[1]], rownames(Anova(cox)))))
)
jsonlite::write_json(values, "quantities.json", digits = 10, dataframe = "columns", auto_unbox = TRUE, na = "null")
