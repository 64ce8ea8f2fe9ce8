"""One small adapter for each family of statsmodels classes."""
