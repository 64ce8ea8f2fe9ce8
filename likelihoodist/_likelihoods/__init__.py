"""Log-likelihoods and their derivatives. They know no formula and no evidence."""
