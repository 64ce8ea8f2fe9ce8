"""One regression, from several imputations of its data."""
