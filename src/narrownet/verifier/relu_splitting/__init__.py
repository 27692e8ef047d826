"""Input splitting and phase splitting for ReLU networks, over `domains.linear`."""
