"""Questions about true flows: verdicts, ranges and trajectories."""
