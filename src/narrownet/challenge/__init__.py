"""Benchmarks with known answers, and audits of other verifiers."""
