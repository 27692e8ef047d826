"""Input splitting over affine forms: one step of a graph of any operators."""
