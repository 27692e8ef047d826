"""Lyapunov functions, barriers and invariant ellipsoids: arguments about all times at once."""
