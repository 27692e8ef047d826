"""Linear bounds on ReLU networks, by back-substitution, and why their rounding is sound.

The linear programs only propose slopes and multipliers. Any choice of those is sound, and each
bound is computed from them afresh. Let u = 2⁻⁵³, let N count the neurons, the rows of the longest
target and the terms that repeat a source, and let γ = 8(N + 8)u.

- A neuron's reach is |bias| + Σ |weight| · (greatest magnitude of that source on the box). Its
  slack is γ · reach.
- Replacing c·z by c times the neuron's terms rounds each product, and adds it to a sum of at most
  2N terms. A weight that is no float was rounded once before. So on the whole box the form changes
  by less than (2N + 4)u · |c| · reach, and |c| · slack is added to the bound's error. This holds in
  any order, fused or not.
- Multiplying a coefficient by a slope rounds once more, which the unused part of that neuron's
  slack covers. A lift is at most 2·high, so its rounding is within the unused slack of the neurons
  that gave the coefficient.
- Slopes are multiples of 2⁻¹⁵. The lift is computed from the rounded slope, and rounded up.
- Folding stable neurons away adds the error made in doing so to the slack of the neuron that
  remains.
- Relaxing twins together adds γ times their coefficients' magnitudes times the widths of their
  ranges.
- The forward pass adds γ times each form's magnitude to its radius, which covers any one sum that
  reads it.
- At a leaf of phases, each term c·relu(z) − a·z adds γ times its greatest magnitude to the error.
- The plane's constant is lowered by the error times 1 + γ, and by γ times the plane's magnitude on
  the box. That covers the sum of errors itself and any one evaluation of the plane. Cuts move
  outward by γ in the same way.
- Every neuron stays below 2²⁸⁰, or the box goes to exact enumeration. Then underflow loses less
  than the 2⁻⁵⁰⁰ that each bound gives away. A bound that is infinite or NaN counts as −∞.

A search that writes a proof takes 256 times γ, so that the checker's own bounds are the tighter.
"""
