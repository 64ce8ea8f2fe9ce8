"""Reading a matrix of features in blocks, and running work on them."""
