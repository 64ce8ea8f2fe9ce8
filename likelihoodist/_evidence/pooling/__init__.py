"""Meta-analysis: independent features, combined as the rows of one regression."""
