"""The blocks and reductions beyond the paper's, chosen by width, activation and contraction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from narrownet.construct.contraction import contractive, homogeneous
from narrownet.construct.decoding import Origin
from narrownet.construct.flagless.block import flagless_block
from narrownet.construct.flagless.bounded import Ring
from narrownet.construct.flagless.formula import flagless_formula
from narrownet.construct.formula import QUERY
from narrownet.construct.leaky_gadgets import DEFAULT_SLOPE, leaky
from narrownet.construct.plane.encoding import Plane
from narrownet.construct.plane.field import autonomous_field
from narrownet.construct.plane.leaky import sheared_block
from narrownet.construct.plane.shears import require_cases, reversible_step
from narrownet.construct.reduction import (
    MachineQuestion,
    Reduction,
    block_reduction,
    formula_reduction,
)
from narrownet.construct.smooth.narrow_leaky import narrow_leaky_layers
from narrownet.construct.smooth.source import Source
from narrownet.machines.machine import Configuration, Machine, Outcome, Rule, Word
from narrownet.machines.reversible import Reversible, Table, reversible, untagged, with_tags
from narrownet.machines.sweeping import DONE, sweeping
from narrownet.model.activation import RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.errors import InputError, SoundnessError, quoted, warn
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Number, Rational, rational
from narrownet.model.problem import Horizon
from narrownet.model.query import And, Constraint, Query, box_constraints, branches

_HALF = Rational(1, 2)
_TOO_HARD = "this query shows hardness, but no verifier is likely to decide it"


@dataclass(frozen=True)
class Variant:
    """A kind of network. If it is `contractive`, it has one neuron more than `width`."""

    width: int = 4
    activation: Activation = RELU
    contractive: bool = False

    @staticmethod
    def of(width: int, activation: str, slope: Number | None, contractive: bool) -> "Variant":
        """Return the variant that a user's options name."""
        name = str(activation).strip().lower().replace("-", "_")
        if name not in ("relu", "leaky_relu"):
            cause = f"{quoted(activation)} is neither relu nor leaky_relu; `smooth` has the others"
            raise InputError(cause, "activation")
        if width not in ((3, 4) if name == "relu" else (2, 3, 4)):
            raise InputError(
                f"{quoted(width)} is not a width; use 3 or 4, or 2 with leaky_relu", "width"
            )
        if name == "relu":
            if slope is not None:
                raise InputError("only leaky_relu has a slope; remove it", "slope")
            return Variant(width, RELU, contractive)
        if contractive:
            raise InputError("the contractive block is in ReLU; leave out one", "activation")
        return Variant(width, leaky(rational(DEFAULT_SLOPE if slope is None else slope, "slope")))

    @property
    def reversible(self) -> bool:
        """Whether a machine is made reversible for it, and its step into shears."""
        return self.activation != RELU and self.width < 4

    def rebuilt(self, network: Network) -> Network:
        """Return a register program of this width as a network of this kind."""
        if self.activation == RELU:
            return contractive(network) if self.contractive else network
        layers = narrow_leaky_layers(Source.of(network), self.activation)
        if layers is None:
            raise SoundnessError("a register program was not recognised")
        return Network(tuple(layers), network.notes)


def _origin(source: Machine, word: Word | None, subject: Reversible) -> Origin:
    added = sorted(set(map(untagged, subject.machine.states)).difference(source.states))
    plain = Origin.of_machine(source, word)
    return replace(plain, state=subject.machine.start, added=added, history=subject.history)


def _leaky_block(subject: Reversible, variant: Variant) -> Network:
    require_cases(len(subject.machine.table))
    return sheared_block(reversible_step(subject, variant.width == 3), variant.activation)


def reversible_block(source: Machine, word: Word | None, variant: Variant) -> Network:
    """Return the leaky block of width 2, or of width 3 with a flag."""
    subject = reversible(source)
    block = _leaky_block(subject, variant)
    return block.with_notes({**block.notes, "machine": _origin(source, word, subject).notes()})


def reversible_field(source: Machine, word: Word | None, flag: bool) -> AutonomousField:
    """Return the field of dimension 3, or of dimension 4 with a flag."""
    subject = reversible(source)
    notes = {"machine": _origin(source, word, subject).notes()}
    return autonomous_field(reversible_step(subject, flag), notes)


def reduce_to(variant: Variant, asked: MachineQuestion, unroll: bool, digits: str) -> Reduction:
    """Return the reduction of a question about a machine."""
    if asked.notes and variant.width < 4:
        raise InputError("questions about patterns and alphabets need width 4", "width")
    if variant.reversible:
        return _sheared(asked, variant)
    if variant.width == 3 and asked.free:
        reduction = _flagless(asked)
    else:
        reduction = block_reduction(asked, digits, variant.width)
    reduction = _rebuilt(reduction, variant)
    return reduction.unrolled() if unroll else reduction


def formula_to(variant: Variant, clauses: Sequence[Sequence[int]], variables: int) -> Reduction:
    """Return the reduction of a CNF formula."""
    if variant.reversible:
        raise InputError("in leaky ReLU a formula needs width 4", "width")
    if variant.width == 4:
        return _rebuilt(formula_reduction(clauses, variables), variant)
    return _rebuilt(formula_reduction(clauses, variables, flagless_formula), variant)


def _rebuilt(reduction: Reduction, variant: Variant) -> Reduction:
    network = variant.rebuilt(reduction.network)
    if not variant.contractive:
        return replace(reduction, network=network)
    n, m = reduction.query.inputs, reduction.query.outputs
    renamed = [Affine.variable(i + (i >= n)) for i in range(n + m)]
    (branch,) = branches(reduction.query.formula)
    # The start has the scale 1, and the target becomes a cone.
    forms = [c.form.substitute(renamed) for c in branch]
    forms = [homogeneous(f, n + m + 1) if f.terms[-1][0] > n else f for f in forms]
    formula = And((*box_constraints([(1, 1)], n), *map(Constraint, forms)))
    return replace(reduction, network=network, query=Query(n + 1, m + 1, formula), margin=ZERO)


def _flagless(asked: MachineQuestion) -> Reduction:
    """A short bound leaves room for a margin. Otherwise the target is one point."""
    machine = asked.machine.completed()
    if asked.iterations is not None and (ring := Ring(machine, asked.iterations)).fits:
        network = ring.network(asked.start, asked.goal)
        return Reduction(asked.text, network, QUERY, Horizon(1, 1), _HALF)
    warn(f"{_TOO_HARD}; with a short bound on the steps it has a margin, and is far smaller")
    return point_reduction(asked)


def point_reduction(asked: MachineQuestion) -> Reduction:
    """Return the query of Theorem F: from a box of full dimension to a single point."""
    machine = asked.machine.completed()
    subject = sweeping(machine, asked.start, _goals(machine, asked.goal))
    outcomes: dict[str, Outcome] = dict.fromkeys(subject.machine.states, "running")
    plane = Plane.of_machine(subject.machine, outcomes | {DONE: asked.goal})
    block = flagless_block(subject.machine, plane)
    plane, start = Plane.of_notes(block.notes["plane"], 2), subject.start
    x, y = plane.box(start.state, start.left, start.right)
    init = list(zip(plane.point(x[0], y[0]), plane.point(x[1], y[1]), strict=True))
    query = Query.boxes(init, [(u, u) for u in plane.encode(Configuration(DONE))])
    last = None if asked.iterations is None else subject.steps(asked.iterations)
    return Reduction(asked.text, block, query, Horizon(0, last), ZERO)


def _goals(machine: Machine, goal: Outcome) -> set[str]:
    return {state for state in machine.halting if machine.outcome(state) == goal}


def _sheared(asked: MachineQuestion, variant: Variant) -> Reduction:
    """Theorem C. At width 2 nothing guards a missing rule, so a run that fails goes on for ever."""
    if asked.iterations is not None:
        cause = "a reversible machine's time depends on the head's path, so no bound carries over"
        raise InputError(f"{cause}; leave it out, or use width 4", "within")
    if asked.free and variant.width == 2:
        raise InputError("width 2 has no flag to check free cells with; use width 3", "free")
    source = asked.machine.completed()
    if variant.width == 2:
        failed = source.halting - _goals(source, asked.goal)
        loops: Table = {
            (q, a): Rule(a, "S", q) for q in source.states if q in failed for a in source.symbols
        }
        source = replace(source, rules={**source.rules, **loops})
    subject = reversible(source, asked.free)
    block = _leaky_block(subject, variant)
    plane = Plane.of_notes(block.notes["plane"], variant.width)
    marked = subject.history and not asked.free
    start = with_tags(asked.start, subject.machine.start, source.blank, marked)
    init = [(u, u) for u in plane.encode(start)]
    if asked.free:
        warn(f"{_TOO_HARD}; that at width 4 is far easier")
        low, high = plane.box(start.state, (), start.right)[1]
        init[1] = plane.point(ZERO, low)[1], plane.point(ZERO, high)[1]
    target = plane.band(plane.ending(asked.goal))
    target[2:] = [(None, 0)] * (variant.width - 2)
    return Reduction(asked.text, block, Query.boxes(init, target), Horizon(0, None), ZERO)
