"""Machines and formulas to networks, and the smooth and ODE transfers."""
