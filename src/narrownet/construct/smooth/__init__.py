"""Rebuilding a narrow ReLU block with another activation (Theorem 10).

Intervals give a power of two R above every magnitude that the source meets from the cube, and tell
which ReLUs can change sign. The recursion e ← |W|·e + 1 through all iterations gives a factor A by
which an error can grow. Each source layer is imitated to within 2/K, for a gain K = 2ⁿ ≥ 16A/δ.

- With a ReLU-like activation, σ(K·u)/K is within 1/K of ReLU(u); K is raised to allow for β.
- With leaky ReLU, ReLU(u) = (σ(u) − αu)/(1 − α), beside four neurons that carry x as σ(x + R) − R.
- Otherwise a first difference of σ(c + hx), for a tiny h, carries x, and a second difference
  multiplies. Neurons 5 and 6 make a gate g ≈ [u > 0] while four carry; ReLU(u) is then u·g.

The gate is σ(K·u), rescaled, for tanh, sigmoid and arctan. For sine and the Gaussian it repeats
t ← f(λt), with f = sin or σ(t − 1) − σ(t + 1), which keeps the sign and drives |t| to a constant.
For any other activation, repeated squaring folds the gap between the signs wider. The last two
carry their own proof: the interval that holds t is followed, rounded outward, until it is narrow.
"""
