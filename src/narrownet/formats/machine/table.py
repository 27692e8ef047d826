"""What the readers share: a table of rules that stays deterministic."""

from collections.abc import Collection

from narrownet.machines.machine import MAX_PAIRS, Rules
from narrownet.model.errors import InputError, quoted

Action = tuple[str | None, str, str]

ONE_TAPE = "multi-tape machines are not supported; rewrite the machine for one tape"


class Table:
    """Rules as they are read, each with its line."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.rules: dict[tuple[str, str | None], Action | None] = {}
        self.lines: dict[tuple[str, str | None], int] = {}

    def error(self, cause: str, line: int) -> InputError:
        """Return the error for a line of the file."""
        return InputError(cause, f"{self.file}:{line}")

    def symbol(self, text: str, line: int) -> str:
        """Return `text`, which must be one character."""
        if len(text) != 1:
            raise self.error(f"{quoted(text)} is no symbol; a symbol is one character", line)
        return text

    def add(self, state: str, read: str | None, action: Action, line: int) -> None:
        """Add a rule. Saying the same twice is harmless."""
        if self.rules.setdefault((state, read), action) != action:
            raise self.clash(state, read, self.lines[state, read], line)
        self.lines.setdefault((state, read), line)
        if len(self.rules) > MAX_PAIRS:
            raise self.error(f"more than {MAX_PAIRS:,} rules; split the machine", line)

    def clash(self, state: str, read: str | None, first: int, line: int) -> InputError:
        """Return the error for a second rule that applies where one already does."""
        symbol = "any symbol" if read is None else quoted(read)
        return self.error(
            f"state {quoted(state)} already has a rule for {symbol} (line {first}); "
            "non-deterministic machines are not supported, so remove one rule",
            line,
        )

    def with_visible_blank(self, blank: str, word: str = "") -> tuple[Rules, str]:
        """Return the rules and their blank, which becomes `_` unless that is another symbol."""
        used = {read for _, read in self.rules} | {rule[0] for rule in self.rules.values() if rule}
        if "_" in used or "_" in word:
            return self.rules, blank
        rules = {
            (state, "_" if read == blank else read): (
                ("_", *rule[1:]) if rule and rule[0] == blank else rule
            )
            for (state, read), rule in self.rules.items()
        }
        return rules, "_"

    def stop_in(self, states: Collection[str]) -> None:
        """Drop the rules that leave `states`: a run ends on entering one."""
        self.rules = {key: rule for key, rule in self.rules.items() if key[0] not in states}
