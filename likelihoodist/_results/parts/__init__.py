"""The smaller objects that users hold: profiles, weights and predictions."""
