"""Finds sets that orbits never leave, or keep coming back to, in floats or in exact arithmetic."""
