"""Sets and their arithmetic: how to bound a network. Nothing here searches, or reads a clock."""
