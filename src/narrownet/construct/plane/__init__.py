"""A machine as shears of the plane: in leaky ReLU at width 2, and as an autonomous field."""
