# The peers of jobs_quantities.py.
jobs$pairwise_contrasts <- function() {
  library(emmeans)
  function() {
    means <- emmeans(lm(y ~ factor(a) * factor(b), d), "a")
    as.matrix(confint(contrast(means, "revpairwise"), adjust = "none")[, c("lower.CL", "upper.CL")])
  }
}

jobs$risk_difference <- function() {
  library(emmeans)
  function() {
    grid <- ref_grid(glm(y ~ trt + age, binomial, transform(d, trt = factor(trt))), counterfactuals = "trt")
    unlist(confint(contrast(emmeans(grid, "trt"), "revpairwise"))[, 5:6])
  }
}
