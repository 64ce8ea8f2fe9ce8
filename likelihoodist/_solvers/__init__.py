"""Constrained maxima and the ends of profile intervals. The solvers know no model.

They work in a likelihood's coordinates u, in which a unit is about one standard error, so their
tolerances can be absolute. A "drop" is a fall in log-likelihood from the maximum. Each constant
says what it guards against. Unless it gives a derivation, its exact value is a working choice.
"""
