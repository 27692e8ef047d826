"""Exact iteration of a block from its weights.

A piecewise-linear block is one affine map on each of finitely many polytopes, its pieces. A piece
is derived when an orbit first enters it, and kept in an atlas; after that a step costs a look-up
and one map, whatever the depth. The complement of a target is cut into the pieces, so no method
can step over the first point that meets one. `iterate` gives turns to these methods:

- `layerwise` evaluates the layers on integers, where pieces are seldom met twice.
- `stepwise` steps through the atlas. A lap that moves the point as a polynomial in time, of
  degree 4 at most, is repeated in closed form by `drift`: counters, or a double integrator.
- `windows` takes macro-steps, where leading digits recur or numbers are long.
- `shifts` holds a coordinate as a word and a stack of bits, in compiled code. Each piece must be a
  box with maps 2ˢ·x + b, as in every compiled machine; nothing need recur.
- `symbolic` serves narrow ReLU blocks of over 2,000 layers, where each step is a new piece.

A point that comes back skips all further whole periods. `frame` changes the basis, in up to 16
dimensions, and `segments` derives pieces of width 8 or less in time about logarithmic in the depth.
The atlas holds 500,000 coefficients and the macro-steps 128 MiB; a full cache starts afresh.
"""
