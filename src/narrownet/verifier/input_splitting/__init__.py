"""Branch and bound over the box of starts, with any domain that can bound a box."""
