"""Lowers a system to its dynamics, its certificate and its sets, over all states."""

from dataclasses import replace

from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.graph import Graph
from narrownet.model.system.definition import CLOCK, PHASE, Definition, Expression
from narrownet.model.system.lowering import describe, initial_region
from narrownet.model.system.step import Step
from narrownet.model.system.targets import region_of


class NotAutonomousError(Exception):
    """What happens next, or what is asked, depends on more than the state and the inputs."""


def dynamics_of(system: Definition) -> Dynamics:
    """Return the step of a discrete system, or the field of a true flow."""
    system = _unclocked(system, *system.next.values(), *system.flow.values())
    step = Step(system)
    if not system.continuous:
        return Dynamics(step.circuit.graph(step.following()), system.disturbances, False)
    if system.next:
        raise NotAutonomousError(
            f"next.{next(iter(system.next))} jumps at the end of each period; "
            "name a method in [solver] for the discrete system"
        )
    _require_unsampled(system, *system.flow.values())
    step.discrete()
    return Dynamics(step.circuit.graph(list(step.rates().values())), system.disturbances, True)


def function_of(system: Definition) -> Graph | None:
    """Return the function that [certificate] names, of the state alone."""
    if (function := system.certificate.function) is None:
        return None
    system = _unclocked(system, function)
    read = system.read_by(function, through_defines=True)
    if not read.isdisjoint(variable.name for variable in system.inputs):
        raise NotAutonomousError(f"{system.certificate.key} reads an input; use the state alone")
    step = Step(system.for_reading(function))
    value = step.scalar(function, system.certificate.key)
    return step.circuit.graph([value], range(len(system.start)))


def safety_of(system: Definition, unsafe: Expression) -> Safety:
    """Return the starts and the unsafe set."""
    system = _unclocked(system, unsafe, *filter(None, [system.initially]))
    if system.continuous:
        _require_unsampled(system, unsafe)
    step = Step(system)
    region = region_of(step.circuit, step.unsafe(unsafe))
    return Safety(system.start, initial_region(system), region)


def description(system: Definition) -> str:
    """Return what a certificate of the system, or an answer on its true flow, is about."""
    return describe(system, "pi" in system.read_by(*system.expressions) - system.declared)


def _unclocked(system: Definition, *needed: Expression) -> Definition:
    """Return the system without its clock, and without modes, which hold only from its starts."""
    following = {name: e for name, e in system.next.items() if name != CLOCK}
    clock = system.next.get(CLOCK)
    read = [expression for expression in needed if expression is not clock]
    if PHASE in system.read_by(*read, *system.defines.values(), through_defines=True):
        raise NotAutonomousError("it depends on time; use the state and the inputs alone")
    state = tuple(variable for variable in system.state if variable.name != CLOCK)
    return replace(system, state=state, next=following, modes={})


def _require_unsampled(system: Definition, *expressions: Expression) -> None:
    """A held value is one of an earlier state, so no condition on the field can speak of it."""
    varying = {*system.flow, *(variable.name for variable in system.inputs if not variable.held)}
    for name in sorted(system.read_by(*expressions) & system.defines.keys()):
        if varying & system.read_by(system.defines[name], through_defines=True):
            raise NotAutonomousError(
                f"define.{name} is sampled and held; move it to [terms] for continuous feedback, "
                "or name a method in [solver] for the discrete system"
            )
