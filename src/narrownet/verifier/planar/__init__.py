"""ReLU networks of width 2 in polynomial time (Theorem G of docs/open-problems.md).

Such a network may have exponentially many linear pieces, but whatever a neuron switches off lands
on an axis. So the image of a polytope after k layers is one convex polygon and O(k²) segments.
"""
