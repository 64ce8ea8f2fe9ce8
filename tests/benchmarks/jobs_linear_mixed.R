# The peers of jobs_linear_mixed.py. The answer is each fixed effect's t interval.
lmertest_job <- function(formula) function() {
  library(lmerTest)
  function() {
    table <- coef(summary(lmerTest::lmer(formula, d)))
    table[, "Estimate"] + outer(qt(0.975, table[, "df"]) * table[, "Std. Error"], c(-1, 1))
  }
}

jobs$course_ratings <- lmertest_job(y ~ service + (1 | s) + (1 | d))
jobs$crossed_unequal <- lmertest_job(y ~ x + (1 | g) + (1 | h))
jobs$nested_groups <- lmertest_job(y ~ x + (1 | a / b))
jobs$subjects_items <- lmertest_job(y ~ x + c + (1 | subject) + (1 | item))
jobs$subjects_items_slopes <- lmertest_job(y ~ x + c + (c | subject) + (c | item))
