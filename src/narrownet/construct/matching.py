"""Reads the witness of a question about patterns as an input of the user's own machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from narrownet.machines.machine import spelled, trimmed
from narrownet.machines.pattern import Automaton
from narrownet.model.errors import InputError

NOTES_VERSION = 1


@dataclass(frozen=True)
class Matching:
    """The machine's start `state` and `symbols`, and those that added symbols stand for.

    After `known` cells, the tapes that count are those of the automaton `tapes`.
    """

    state: str
    symbols: Sequence[str]
    meanings: Mapping[str, str]
    known: int
    tapes: Automaton

    def notes(self) -> dict[str, Any]:
        """Return the JSON value from which `of_notes` restores this."""
        return {
            "version": NOTES_VERSION,
            "state": self.state,
            "symbols": list(self.symbols),
            "meanings": dict(self.meanings),
            "known": self.known,
            "moves": [dict(row) for row in self.tapes.moves],
            "accepting": list(self.tapes.accepting),
        }

    @staticmethod
    def of_notes(notes: object) -> "Matching":
        """Return the value that `notes` wrote."""
        match notes:
            case {
                "version": version,
                "state": str(state),
                "symbols": [_, *_] as symbols,
                "meanings": dict(meanings),
                "known": int(known),
                "moves": [_, *_] as moves,
                "accepting": list(accepting),
            } if (
                version == NOTES_VERSION
                and all(isinstance(name, str) for name in (*symbols, *meanings.values()))
                and all(isinstance(row, dict) for row in moves)
                and all(type(i) is int and 0 <= i < len(moves) for r in moves for i in r.values())
            ):
                return Matching(state, symbols, meanings, known, Automaton(moves, accepting))
        raise InputError("damaged or of another version; reduce again", "notes.matching")

    def read(
        self, left: Sequence[str], right: Sequence[str], period: Sequence[str]
    ) -> dict[str, str]:
        """Return the start whose right half is `right`, and then `period` for ever.

        The run read only cells that the automaton allows, so the others give way to a shortest
        ending that matches.
        """
        cells, state = list(right), 0
        # Enough turns of the period for the automaton to have come round.
        cells += list(period) * (self.known + len(self.tapes.moves))
        end = min(self.known, len(cells))
        while end < len(cells) and cells[end] in self.tapes.moves[state]:
            state, end = self.tapes.moves[state][cells[end]], end + 1
        blank, decoded = self.symbols[0], {"state": self.state}
        ended = set(period) == {blank} and state in self.tapes.accepting
        if period and end == len(cells) and not ended:
            decoded |= {"tape": self._text(right), "tape then repeats": self._text(period)}
        else:
            ending = self.tapes.completion(state) or ()
            decoded["tape"] = self._text([*cells[:end], *ending], trim=True)
        if text := self._text(left, trim=True):
            decoded["left"] = text
        return decoded

    def _text(self, cells: Sequence[str], trim: bool = False) -> str:
        meant = [self.meanings.get(cell, cell) for cell in cells]
        return spelled(trimmed(meant, self.symbols[0]) if trim else meant, self.symbols)
