"""Rigorous bounds for every operator: affine forms with intervals, in compiled code."""
