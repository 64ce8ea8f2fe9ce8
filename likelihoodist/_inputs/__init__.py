"""Users' tables, formulas and options, turned into clean arrays."""
