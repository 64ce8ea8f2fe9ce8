"""What every kind of result shares: features, nulls, calibration, grades and tables."""
