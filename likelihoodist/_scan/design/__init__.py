"""The model that every feature gets, and how a block of features enters it."""
