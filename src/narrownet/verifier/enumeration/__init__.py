"""Exact reachability: lists the polytopes on which a piecewise-linear network is affine.

The set of starts is carried through the layers, and split wherever a neuron changes sign, as in
Bak, Tran, Hobbs and Johnson, "Improved geometric path enumeration for verifying ReLU neural
networks" (CAV 2020). Here polytopes are kept by their vertices, in integers, so there is no LP.
"""
