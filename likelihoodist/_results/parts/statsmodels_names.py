"""The names of the members that a regression borrows from statsmodels, by kind."""

OF_ROWS = (
    *("fittedvalues", "resid", "resid_response", "resid_pearson", "resid_deviance", "resid_dev"),
    *("resid_working", "resid_anscombe", "resid_generalized", "resid_prob", "resid_misclassified"),
)
OF_THE_LIKELIHOOD = ("llnull", "llr", "llr_pvalue", "prsquared")
OF_THE_WHOLE = (
    *OF_THE_LIKELIHOOD,
    *("rsquared", "rsquared_adj", "deviance", "null_deviance", "pearson_chi2", "scale"),
    "get_margeff",
)
STATSMODELS_MEMBERS = {*OF_ROWS, *OF_THE_WHOLE, "t_test", "wald_test"}
