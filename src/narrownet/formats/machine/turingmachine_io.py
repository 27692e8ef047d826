"""The YAML of turingmachine.io: a saved document, or the text from the editor alone.

Lists are used as keys and `0011` is a word, so the YAML is read as nodes, with every scalar as
text. An alias is then a shared node, and is never expanded.
"""

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from narrownet.formats.machine.table import Action, Table
from narrownet.machines.machine import Machine
from narrownet.model.errors import InputError, quoted

MAX_YAML_DEPTH = 32
MAX_YAML_NODES = 250_000
MAX_YAML_ALIASES = 10_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse(text: str, place: str) -> Machine:
    """Return the machine. If a state is named `accept`, stopping anywhere else rejects."""
    reader = _Reader(place)
    fields = reader.document(text)
    if source := fields.get("source code"):
        inner = reader.text(source)
        reader.offset = reader.line(source)
        fields = reader.document(inner)
    for key in ("blank", "start state", "table"):
        if key not in fields or _null(fields[key]):
            raise InputError(f"`{key}:` is missing or empty; add it", place)
    rows = reader.fields(fields["table"])
    reader.states = set(rows)
    if "synonyms" in fields:
        reader.synonyms = reader.fields(fields["synonyms"])
    for state, row in rows.items():
        reader.add_row(state, row)
    word = "" if _null(fields.get("input")) else reader.text(fields["input"])
    blank = reader.symbol(reader.text(fields["blank"]), reader.line(fields["blank"]))
    rules, blank = reader.with_visible_blank(blank, word) if blank == " " else (reader.rules, blank)
    accept = ["accept"] if "accept" in rows else None
    start = reader.state(fields["start state"])
    return Machine(rules, start, blank, accept=accept, states=tuple(rows), input=word)


def _null(node: Node | None) -> bool:
    plain = isinstance(node, ScalarNode) and not node.style
    return node is None or (plain and node.value in ("", "~", "null"))


class _Reader(Table):
    def __init__(self, file: str) -> None:
        super().__init__(file)
        self.offset = 0  # the lines of the file before the text being read
        self.visits = 0
        self.states: set[str] = set()
        self.synonyms: dict[str, Node] = {}

    def line(self, node: Node) -> int:
        return int(self.offset + node.start_mark.line + 1)

    def document(self, text: str) -> dict[str, Node]:
        """Return the top-level fields, with their keys in lower case."""
        try:
            self._require_limits(text)
            root = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            line = self.offset + (error.problem_mark.line if error.problem_mark else 0) + 1
            raise self.error(f"bad YAML: {error.problem}", line) from error
        except (yaml.YAMLError, UnicodeError) as error:
            raise InputError("bad YAML: remove the control characters", self.file) from error
        return {} if root is None else {key.lower(): v for key, v in self.fields(root).items()}

    def _require_limits(self, text: str) -> None:
        depth = aliases = nodes = 0
        for event in yaml.parse(text, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            nodes += isinstance(event, yaml.NodeEvent)
            if depth > MAX_YAML_DEPTH or aliases > MAX_YAML_ALIASES or nodes > MAX_YAML_NODES:
                raise self.error(
                    f"over the limit of {MAX_YAML_DEPTH} levels, {MAX_YAML_ALIASES:,} aliases "
                    f"or {MAX_YAML_NODES:,} values; simplify the file",
                    self.offset + (event.start_mark.line if event.start_mark else 0) + 1,
                )

    def _visit(self, count: int, node: Node) -> None:
        self.visits += count
        if self.visits > MAX_YAML_NODES:
            cause = f"the aliases expand past {MAX_YAML_NODES:,} values; simplify the file"
            raise self.error(cause, self.line(node))

    def text(self, node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise self.error(
                "a list or a mapping is out of place; write one value", self.line(node)
            )
        return str(node.value)

    def pairs(self, node: Node) -> list[tuple[Node, Node]]:
        if _null(node):
            return []
        if not isinstance(node, MappingNode):
            raise self.error("write a mapping here, as `key: value`", self.line(node))
        self._visit(len(node.value), node)
        return list(node.value)

    def fields(self, node: Node) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for key, value in self.pairs(node):
            if (name := self.text(key)) in fields:
                raise self.error(f"{quoted(name)} appears twice; keep one", self.line(key))
            fields[name] = value
        return fields

    def state(self, node: Node) -> str:
        if (name := self.text(node)) not in self.states:
            cause = f"the state {quoted(name)} is not declared; add it to the table"
            raise self.error(cause, self.line(node))
        return name

    def add_row(self, state: str, row: Node) -> None:
        for key, instruction in self.pairs(row):
            if isinstance(key, SequenceNode):
                self._visit(len(key.value), key)
                reads = [self.text(item) for item in key.value]
            else:
                self._visit(len(text := self.text(key)), key)
                reads = text.split(",") if len(text) > 1 else [text]
            action, line = self._action(state, instruction), self.line(key)
            for read in reads:
                self.add(state, self.symbol(read, line), action, line)

    def _action(self, state: str, node: Node) -> Action:
        if isinstance(node, ScalarNode) and node.value not in ("L", "R"):
            node = self.synonyms.get(node.value, node)
        if isinstance(node, ScalarNode):
            if node.value not in ("L", "R"):
                cause = (
                    f"{quoted(node.value)} is no instruction; write L, R, a synonym or a mapping"
                )
                raise self.error(cause, self.line(node))
            return None, node.value, state
        parts, write = self.fields(node), None
        if "write" in parts:
            write = self.symbol(self.text(parts.pop("write")), self.line(node))
        if list(parts) not in (["L"], ["R"]):
            cause = "an instruction takes one of L and R, and `write`, as in {write: 1, R: next}"
            raise self.error(cause, self.line(node))
        ((move, following),) = parts.items()
        return write, move, state if _null(following) else self.state(following)
