"""Falsification: the one strategy by which every method looks for witnesses (descent.h)."""
