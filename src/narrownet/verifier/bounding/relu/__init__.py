"""Input splitting for trained piecewise-linear networks. docs/bounding.md gives the method."""
