"""Linear bounds on ReLU networks, by back-substitution. docs/bounding.md gives the method."""
