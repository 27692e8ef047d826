"""The bounding engine: input splitting with outward-rounded linear relaxations."""
