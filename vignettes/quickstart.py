"""A first look: one regression, eight estimates, and 3,051 genes."""

import statsmodels.api as sm

import likelihoodist as lk

# Who meant to vote for Dole in 1996? The American National Election Study.
voters = sm.datasets.anes96.load_pandas().data
regression = lk.evidence("vote ~ selfLR + income + educ + age", voters, model=sm.Logit)
print(regression.summary(), end="\n\n")
print(regression.weigh("exp(selfLR) > 3"), end="\n\n")

# Did coaching raise test scores in any of eight schools? Rubin (1981).
schools = lk.datasets.load_eight_schools()
print(lk.from_estimates(schools["estimate"], schools["se"]).fuse().summary(), end="\n\n")

# Which genes tell two kinds of leukaemia apart? Golub and others (1999).
samples, expression = lk.datasets.load_golub()
print(lk.scan("feature ~ leukemia", samples, features=expression).fuse().summary())
