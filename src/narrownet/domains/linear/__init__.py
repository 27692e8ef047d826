"""Linear bounds on ReLU networks, by back-substitution. docs/methods.md gives the method."""
