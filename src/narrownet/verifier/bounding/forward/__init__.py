"""Affine forms pushed forward through any loop, with every rounding error accounted for."""
