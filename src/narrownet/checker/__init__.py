"""The proof checker. It imports only the model, and does no search."""
