"""The exact engine: polytopes pushed through the network in integer arithmetic."""
