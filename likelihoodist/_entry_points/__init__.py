"""The functions that users call to get a result."""
