"""The least set that holds the starts and is closed under a step, with stacks known by class.

Each push adds an edge to the automaton, and each pop follows all edges of its node, also those
that come later.
"""

from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from typing import NamedTuple, TypeAlias

from narrownet.model.numbers import ZERO, Box, as_text
from narrownet.model.proof import Record
from narrownet.verifier.curves import INFINITY
from narrownet.verifier.regular.abstractions import Abstraction, History, Key
from narrownet.verifier.regular.stacks import Action, Change, Cut, Move, Read, Stacks, Top


class _Stack(NamedTuple):
    """A top, the node before each of its digits and after the last, and the digits' histories."""

    top: Top
    nodes: tuple[int, ...]
    histories: tuple[History, ...] = ()


# A digit, its history, and the node or the bottom below it.
Edge: TypeAlias = tuple[int, History, int]
# The history of the cell in hand, and the stacks.
_State: TypeAlias = tuple[History, tuple[_Stack, ...]]
# The same with no digit read: a head and a node for each stack.
Member: TypeAlias = tuple[History, tuple[tuple[int, int], ...]]
# The place and the number of each edge that was read.
_Reads: TypeAlias = tuple[tuple[int, int], ...]


class Closure:
    """The members and edges found so far under one abstraction. Bottoms are negative nodes."""

    def __init__(self, stacks: Stacks, abstraction: Abstraction) -> None:
        self._stacks, self._abstraction = stacks, abstraction
        # The pieces in which a step has been taken, each with its number in a proof.
        self._used: dict[int, int] = {}
        self._members: dict[Member, int] = {}
        self._keys: list[tuple[int, Key]] = []
        self._nodes: dict[tuple[int, Key], int] = {}
        self._edges: list[list[Edge]] = []
        self._pushes: dict[tuple[int, Edge], int] = {}
        self._waiting: defaultdict[int, list[_State]] = defaultdict(list)
        self._pending: deque[_State] = deque()
        # The tops, and the nodes below them, at which `closed` found that a target may be met.
        self._contact: list[tuple[Top, int]] = []
        tops = [stacks.placed(place, *side) for place, side in enumerate(stacks.pieces.start)]
        self._add(((), tuple((head, bottom) for head, _, bottom in tops)), 0)

    def closed(self, most_steps: int) -> Generator[None, None, bool | None]:
        """Return whether the set is closed clear of the targets; None if that takes more steps."""
        for _ in range(most_steps):
            if not self._pending:
                return True
            state = self._pending.popleft()
            match self._action(state):
                case Move(piece, changes):
                    self._used.setdefault(piece, len(self._used))
                    if changes is not None:
                        self._add(self._successor(state, changes), piece)
                case Read(place):
                    node = state[1][place].nodes[-1]
                    self._waiting[node].append(state)
                    self._pending.extendleft(_read(state, place, e) for e in self._edges[node])
                case Cut(place, _, tops):
                    self._pending.extendleft(_cut(state, place, top) for top in tops)
                case None:
                    self._contact = [(stack.top, stack.nodes[-1]) for stack in state[1]]
                    return False
            yield
        return None

    def _action(self, state: _State) -> Action:
        return self._stacks.action(tuple([stack.top for stack in state[1]]))

    def _add(self, member: Member, piece: int) -> None:
        if member not in self._members:
            self._members[member] = len(self._members)
            self._found(member, piece)

    def _found(self, member: Member, piece: int) -> None:
        """Hear of a new member, which a step in this piece has reached."""
        self._open(member)

    def _open(self, member: Member) -> None:
        self._pending.append(_opened(member))

    def _class_of(self, edge: Edge) -> Key:
        digit, history, below = edge
        key = self._keys[below][1] if below >= 0 else (below,)
        return self._abstraction.pushed(key, (digit, history))

    def _history(self, state: _State) -> History:
        """Return the history of the cell that the next step writes."""
        return self._abstraction.written(state[0], tuple([stack.top[0] for stack in state[1]]))

    def _successor(self, state: _State, changes: tuple[Change, ...]) -> Member:
        written = in_hand = self._history(state)
        ends = []
        for place, (stack, change) in enumerate(zip(state[1], changes, strict=True)):
            node = change.bottom or stack.nodes[change.popped]
            if change.popped:
                in_hand = stack.histories[change.popped - 1]
            elif change.bottom and any(other.pushed for other in changes):
                in_hand = ()
            for digit in change.pushed:
                node = self._push(place, (digit, written, node))
            ends.append((change.head, node))
        return in_hand, tuple(ends)

    def _push(self, place: int, edge: Edge) -> int:
        if (place, edge) in self._pushes:
            return self._pushes[place, edge]
        digit, history, below = edge
        if below < 0 and not history and self._stacks.absorbs(below, digit):
            return self._pushes.setdefault((place, edge), below)
        self._stacks.admit(place, digit, below)
        placed = place, self._class_of(edge)
        node = self._pushes[place, edge] = self._nodes.setdefault(placed, len(self._keys))
        if node == len(self._keys):
            self._keys.append(placed)
            self._edges.append([])
        self._edges[node].append(edge)
        self._pending += [_read(state, place, edge) for state in self._waiting[node]]
        return node

    def records(self) -> Iterator[Record]:
        """Yield the set, once it is closed, and the argument for that, as a section of a proof."""
        stacks, pieces = self._stacks, self._stacks.pieces
        trap = pieces.trap and _written(pieces.trap.box)
        sizes = len(self._keys), len(self._members), len(self._used)
        yield ["regular", list(pieces.coordinates), trap, *sizes]
        for (place, _), edges in zip(self._keys, self._edges, strict=True):
            terms = [self._term(digit, below, stacks.base) for digit, _, below in edges]
            yield ["node", *_written((stacks.spans[place] or (ZERO, ZERO),)), terms]
        for _, ends in self._members:
            pairs = zip(ends, stacks.units, strict=True)
            yield ["member", [self._term(head, node, unit) for (head, node), unit in pairs]]
        for box, lines in (pieces.known[number] for number in self._used):
            yield ["piece", _written(box), lines and _written(lines)]
        for member in self._members:
            yield from self._tree(member)

    def _tree(self, member: Member) -> Iterator[Record]:
        """Yield the records that show where a step takes each part of a member."""
        unproved: list[tuple[_State, _Reads]] = [(_opened(member), ())]
        while unproved:
            state, reads = unproved.pop()
            match self._action(state):
                case Move(piece, None):
                    yield ["step", self._used[piece]]
                case Move(piece, tuple(changes)):
                    paths = [self._path(state, reads, *each) for each in enumerate(changes)]
                    successor = self._members[self._successor(state, changes)]
                    yield ["step", self._used[piece], successor, paths]
                case Read(place):
                    yield ["unfold", place]
                    edges = reversed(list(enumerate(self._edges[state[1][place].nodes[-1]])))
                    unproved += [(_read(state, place, e), (*reads, (place, i))) for i, e in edges]
                case Cut(place, point, tops):
                    yield ["split", place, as_text(point)]
                    unproved += [(_cut(state, place, top), reads) for top in reversed(tops)]

    def _term(self, whole: int, node: int, divisor: int) -> Record:
        """Return (whole + the node's set) / divisor."""
        if node >= 0:
            return [f"1/{divisor}", f"{whole}/{divisor}", node]
        low, high = self._stacks.bottom(node)
        return [as_text((high - low) / divisor), as_text((whole + low) / divisor), None]

    def _path(self, state: _State, reads: _Reads, place: int, change: Change) -> list[int]:
        """Return the edges that spell the digits of a stack that are known after a change."""
        path = [edge for where, edge in reads if where == place][change.popped :]
        below = state[1][place].nodes[change.popped]
        for digit in change.pushed:
            edge = digit, self._history(state), below
            # A bottom may have absorbed the digit.
            if (below := self._pushes[place, edge]) >= 0:
                path.insert(0, self._edges[below].index(edge))
        return path


def _written(box: Box) -> Record:
    return [[None if abs(end) == INFINITY else as_text(end) for end in side] for side in box]


def _opened(member: Member) -> _State:
    return member[0], tuple([_Stack((head, (), min(node, 0)), (node,)) for head, node in member[1]])


def _read(state: _State, place: int, edge: Edge) -> _State:
    (head, digits, _), nodes, histories = state[1][place]
    digit, history, below = edge
    top = head, (*digits, digit), min(below, 0)
    return _with(state, place, _Stack(top, (*nodes, below), (*histories, history)))


def _cut(state: _State, place: int, top: Top) -> _State:
    stack = state[1][place]
    return _with(state, place, _Stack(top, (*stack.nodes[:-1], top[2]), stack.histories))


def _with(state: _State, place: int, stack: _Stack) -> _State:
    return state[0], (*state[1][:place], stack, *state[1][place + 1 :])
