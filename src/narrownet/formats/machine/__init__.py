"""Readers for the files in which people keep Turing machines."""
