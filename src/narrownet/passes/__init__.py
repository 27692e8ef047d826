"""Passes: each turns graphs into another graph, or into a chain of layers."""
