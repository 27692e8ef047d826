"""Rigorous bounds for every operator: affine forms with intervals, in compiled code.

A value is a linear function of shared symbols, plus an error, so that what depends on the same
input can cancel (de Figueiredo and Stolfi, "Affine arithmetic: concepts and applications", 2004).
A vector of such forms is a zonotope.
"""
