"""The searches that decide or bound a problem, and the choice between them.

Start with methods.py, which lists them; search.py says what a search is, and portfolio.py gives
them turns.
"""
