"""The values that every other package shares."""
