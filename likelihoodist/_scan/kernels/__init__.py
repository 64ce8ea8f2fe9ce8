"""Linear algebra and Newton's method across a block of regressions."""
