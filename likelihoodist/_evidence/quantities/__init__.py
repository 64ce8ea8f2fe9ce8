"""Functions of one regression's parameters, each as a row with a null of its own."""
