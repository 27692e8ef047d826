"""Closed loops: their definition, and its lowering to the one problem that engines take."""
