"""Linear bounds on ReLU networks, by back-substitution. docs/methods.md gives the method.

Each ReLU is replaced by a line above or below it, from the outputs back to the inputs (Zhang et
al., "CROWN", 2018; Singh et al., "DeepPoly", 2019).
"""
