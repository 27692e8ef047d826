"""Turing machines, block-coding and the universal machine."""
