"""JFLAP's `.jff` files, of versions 6 and 7."""

from dataclasses import dataclass, field
from xml.parsers import expat

from narrownet.formats.machine.table import ONE_TAPE, Table
from narrownet.machines.machine import MOVES, Machine, fresh, require_size
from narrownet.model.errors import quoted

MAX_XML_DEPTH = 32
MAX_XML_ELEMENTS = 500_000
_BLANK = "□"


@dataclass(slots=True)
class _Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["_Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    def all(self, *tags: str) -> list["_Element"]:
        return [child for child in self.children if child.tag in tags]

    def text(self, tag: str) -> str:
        """Return the text of a child, without the white space around it unless it is a space."""
        text = "".join(piece for child in self.all(tag) for piece in child.pieces)
        return text if text == " " else text.strip()


def parse(text: str, place: str) -> Machine:
    """Return the machine. Entering a final state accepts; finding no rule rejects."""
    table = Table(place)
    root = _tree(text, table)
    if root.text("type") != "turing":
        cause = f"the JFLAP type is {quoted(root.text('type'))}; only `turing` files hold a machine"
        raise table.error(cause, root.line)
    if root.text("tapes") not in ("", "1"):
        raise table.error(ONE_TAPE, root.all("tapes")[0].line)
    automaton = (root.all("automaton") or [root])[0]
    names = _state_names(automaton, table)
    initial, final = (
        [
            names[state.attributes["id"]]
            for state in automaton.all("state", "block")
            if state.all(tag)
        ]
        for tag in ("initial", "final")
    )
    if len(initial) != 1:
        raise table.error(f"{len(initial)} states are initial; mark exactly one", automaton.line)
    _add_transitions(automaton, names, set(final), table)
    rules, blank = table.with_visible_blank(_BLANK)
    return Machine(rules, initial[0], blank, accept=final, states=tuple(names.values()))


def _state_names(automaton: _Element, table: Table) -> dict[str, str]:
    """Return a distinct name for each id."""
    filled = {child.tag for child in automaton.children if child.children}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for state in automaton.all("state", "block"):
        key = state.attributes.get("id")
        if key is None or key in names:
            raise table.error("the state needs an id of its own", state.line)
        # JFLAP 6 writes every state as a block; a real one has a machine under its tag.
        if state.text("tag") in filled:
            raise table.error("building blocks are not supported; draw their states", state.line)
        name = state.attributes.get("name") or f"q{key}"
        names[key] = fresh(f"{name} ({key})" if name in taken else name, taken)
        taken.add(names[key])
        require_size(len(names), 1)
    return names


def _add_transitions(
    automaton: _Element, names: dict[str, str], final: set[str], table: Table
) -> None:
    """Add the rules. `~` reads anything or writes what was read; `!a` reads anything but a."""
    excepted: dict[str, str | None] = {}
    for transition in automaton.all("transition"):
        line = transition.line
        if len(transition.all("read")) > 1:
            raise table.error(ONE_TAPE, line)
        ends = [transition.text(tag) for tag in ("from", "to")]
        if unknown := [end for end in ends if end not in names]:
            raise table.error(f"no state has the id {quoted(unknown[0])}", line)
        state, following = (names[end] for end in ends)
        read, write = (transition.text(tag) or _BLANK for tag in ("read", "write"))
        if (move := transition.text("move").upper()) not in MOVES:
            raise table.error(f"{quoted(move)} is no move; use L, R or S", line)
        if "}" in read[1:]:
            raise table.error("variables are not supported; write a transition per symbol", line)
        if state in final:
            continue
        action = None if write == "~" else table.symbol(write, line), move, following
        if read == "~" or (read[0] == "!" and len(read) > 1):
            but = None if read == "~" else table.symbol(read[1:], line)
            if excepted.setdefault(state, but) != but:
                raise table.clash(state, None, table.lines[state, None], line)
            table.add(state, None, action, line)
        else:
            table.add(state, table.symbol(read, line), action, line)
    for (state, symbol), line in table.lines.items():
        reads_anything = excepted.get(state, "") is None
        if reads_anything and table.rules[state, symbol] != table.rules[state, None]:
            raise table.clash(state, symbol, table.lines[state, None], line)
    for state, but in excepted.items():
        table.rules.setdefault((state, but), None)


def _tree(text: str, table: Table) -> _Element:
    """Return the root. A DOCTYPE is refused, so no entity is ever declared or expanded."""
    parser = expat.ParserCreate()
    stack = [_Element("", {}, 1)]
    count = 0

    def refuse(cause: str) -> None:
        raise table.error(f"{cause}; save the file from JFLAP again", parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        if len(stack) > MAX_XML_DEPTH or count > MAX_XML_ELEMENTS:
            refuse(f"over the limit of {MAX_XML_DEPTH} levels or {MAX_XML_ELEMENTS:,} elements")
        stack.append(_Element(tag, attributes, parser.CurrentLineNumber))
        stack[-2].children.append(stack[-1])

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda piece: stack[-1].pieces.append(piece)
    parser.StartDoctypeDeclHandler = lambda *_: refuse("a DOCTYPE and entities are not allowed")
    # Blank lines before the XML declaration are an error to expat; move them behind it.
    body = text.lstrip()
    body = body.replace(">", ">" + text[: len(text) - len(body)], 1)
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise table.error(f"bad XML: {expat.ErrorString(error.code)}", error.lineno) from error
    return stack[0].children[0]
