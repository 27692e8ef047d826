"""Ways to sort stacks into classes, each of which becomes a node of an automaton.

They follow two deciders of the Busy Beaver Challenge: n-gram closed position sets, whose digits
may carry the history of their cells, and repeated word lists.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

# A class of stacks. That of a bottom holds just its number.
Key: TypeAlias = tuple[Any, ...]
# What is remembered of the steps that have written a cell.
History: TypeAlias = tuple[Hashable, ...]


class Abstraction(NamedTuple):
    """`pushed(key, symbol)` is the class after a push, `written(history, step)` a cell's past."""

    pushed: Callable[[Key, Hashable], Key]
    written: Callable[[History, Hashable], History]


def _gram(length: int, key: Key, symbol: Hashable) -> Key:
    return (symbol, *key[: length - 1])


def _repeated_words(length: int, most: int, key: Key, symbol: Hashable) -> Key:
    """The key is a word that is not full yet, then full ones with counts that stop at `most`."""
    word, runs = (key[0], key[1:]) if len(key) > 1 else ((), key)
    word = (symbol, *word)
    if len(word) < length:
        return (word, *runs)
    if len(runs) > 1 and runs[0][0] == word:
        return ((), (word, min(runs[0][1] + 1, most)), *runs[1:])
    return ((), (word, 1), *runs)


def _latest(length: int, history: History, step: Hashable) -> History:
    return (step, *history)[:length]


def _first(history: History, step: Hashable) -> History:
    """Where an input is matched to a pattern as it is first read, this keeps the match's state."""
    return history or (step,)


def _distinct(history: History, step: Hashable) -> History:
    return (step, *(other for other in history if other != step))


def _grams(length: int, written: Callable[[History, Hashable], History] | int) -> Abstraction:
    history = partial(_latest, written) if isinstance(written, int) else written
    return Abstraction(partial(_gram, length), history)


def _words(length: int, most: int) -> Abstraction:
    return Abstraction(partial(_repeated_words, length, most), partial(_latest, 0))


# Cheap and often successful ones come first.
ABSTRACTIONS = (
    *(_grams(1, 0), _grams(2, 0), _grams(1, 1), _grams(1, _first), _grams(3, 0), _grams(2, 2)),
    *(_grams(5, 0), _grams(2, _first), _grams(3, 2), _grams(2, 4), _grams(2, _distinct)),
    *(_words(length, 2) for length in (1, 2, 3, 4)),
    *(_grams(8, 0), _grams(3, 4), _grams(4, 2), _grams(2, 6), _grams(3, _distinct)),
    *(_words(length, 3) for length in (1, 2, 3, 4, 5, 6)),
    *(_grams(12, 0), _grams(3, 6), _grams(5, 4), _grams(4, 8), _grams(5, _distinct)),
)
