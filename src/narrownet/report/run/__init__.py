"""Pictures of one orbit."""
