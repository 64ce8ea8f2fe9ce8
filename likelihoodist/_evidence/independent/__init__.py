"""Support for hypotheses about features that each have their own likelihood."""
