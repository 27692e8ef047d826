"""Pictures of what a set of starts reaches."""
