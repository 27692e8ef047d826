"""Validated integration of true flows, on Taylor models."""
