"""Runs another verifier on a suite, and judges its answers."""
