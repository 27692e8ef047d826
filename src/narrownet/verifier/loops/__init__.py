"""Searches on loops of any operators, with disturbances and any horizon, over affine forms."""
