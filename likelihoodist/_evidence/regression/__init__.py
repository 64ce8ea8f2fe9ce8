"""Support for hypotheses about one regression."""
