"""Regular invariants: sets of states that finite automata over digits describe."""
