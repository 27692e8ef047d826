"""Rebuilding a narrow ReLU block with another activation (Theorem 10)."""
