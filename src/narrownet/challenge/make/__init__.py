"""Makes suites whose answers are known by construction."""
