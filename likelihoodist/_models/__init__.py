"""A home for each model: its likelihood, its adapter, its predictions and its residuals."""
