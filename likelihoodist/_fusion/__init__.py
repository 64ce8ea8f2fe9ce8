"""Model fusion (Bickel, 2015)."""
