"""Exact iteration of a block from its weights."""
