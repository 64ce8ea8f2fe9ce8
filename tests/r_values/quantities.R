# Simulates an unbalanced factorial, and writes it to quantities.json with emmeans' and car's values.
#
# Run `Rscript quantities.R` in this folder. tests/evidence/test_quantities_against_r.py reads the file.

suppressMessages({library(emmeans); library(car); library(lmerTest); library(survival)})
set.seed(2)
n <- 72
d <- data.frame(a = factor(sample(c("p", "q", "r"), n, TRUE)), b = factor(sample(c("u", "v"), n, TRUE, c(0.6, 0.4))),
                x = round(runif(n, 1, 9), 2), s = rbinom(n, 1, 0.3), g = rep(1:12, each = 6))
eta <- 0.5 * (d$a == "q") + 0.4 * (d$b == "v") + 0.3 * log(d$x) - 0.5
d$y <- round(eta + rnorm(12)[d$g] + rnorm(n), 3)
d$case <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(1 + eta))
d$time <- round(rexp(n, exp(eta)), 5)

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
values <- list(
  versions = sapply(c("emmeans", "car", "lmerTest"), \(p) format(packageVersion(p)), simplify = FALSE),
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
  anova = list(linear = pvalues(Anova(linear)), holed = pvalues(Anova(holed)),
               quasi = pvalues(Anova(quasi, test.statistic = "F"))),
  deviances = list(logit = as.list(setNames(Anova(logit)[[1]], rownames(Anova(logit)))),
                   cox = as.list(setNames(Anova(cox)[[1]], rownames(Anova(cox)))))
)
jsonlite::write_json(values, "quantities.json", digits = 10, dataframe = "columns", auto_unbox = TRUE, na = "null")
