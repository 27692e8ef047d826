"""Reductions for ReLU at width 3, where no neuron is left for a flag."""
