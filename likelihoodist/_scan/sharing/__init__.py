"""What features learn from each other: priors, outliers, depths and correlation."""
