"""Lowers a system whose solver names no method to a question about its true flow."""

from collections.abc import Callable
from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.problem import Horizon, Region
from narrownet.model.query import And, Constraint, Or
from narrownet.model.system.circuit import HALF, Circuit
from narrownet.model.system.definition import WATCHED, Definition, Expression
from narrownet.model.system.lowering import check_property, initial_region, watched_names
from narrownet.model.system.step import Step
from narrownet.model.system.targets import region_of
from narrownet.model.system.values import Choice, Value


def lower_flow(system: Definition, horizon: Horizon, with_property: bool = True) -> FlowProblem:
    """Return the problem that a system poses."""
    check_property(system, with_property)
    if not with_property:
        system = replace(system, unsafe=None, reach=None)
    sampling, held = Step(system), dict[Affine, int]()
    following = sampling.discrete()
    readers = [*system.flow.values(), *filter(None, (system.unsafe, system.reach))]
    read = system.read_by(*readers, *(system.terms[name] for name in system.watched))
    defines = {name: sampling.evaluate.names[name] for name in system.defines if name in read}

    def collect(form: Affine) -> Affine:
        held.setdefault(form, len(held))
        return form

    for value in defines.values():
        _mapped(value, collect, sampling.circuit, sampling.circuit)

    def during() -> Step:
        """Return a circuit of (x, t, w, h), in which the defines are the held values."""
        step = Step(system, held=len(held))

        def slot(form: Affine) -> Affine:
            variable = step.circuit.inputs[len(sampling.circuit.inputs) + held[form]]
            levels = sampling.circuit.levels(form)
            return variable if levels is None else step.circuit.note(variable, levels)

        step.evaluate.held = system.defines
        for name, value in defines.items():
            step.evaluate.names[name] = _mapped(value, slot, sampling.circuit, step.circuit)
        return step

    def region(condition: Expression | None, key: str) -> Region | None:
        step = during()
        return region_of(step.circuit, step.condition(condition, key)) if condition else None

    watching = during()
    entries = {name.removeprefix(WATCHED): watching.entries(name) for name in system.watched}
    watched = [form for forms in entries.values() for form in forms]
    field = during()
    rates = field.rates()
    # The clock is the last coordinate of the system's state. Here it is t, and no part of x.
    del following[len(system.start) - 1]
    varies = [not variable.held for variable in system.inputs for _ in variable.box]
    return FlowProblem(
        start=system.start[:-1],
        flowing=tuple(rates),
        disturbances=system.disturbances,
        varying=tuple(i for i, varying in enumerate(varies) if varying),
        period=system.period,
        horizon=horizon,
        sample=sampling.circuit.graph([*held, *following.values()]),
        field=field.circuit.graph(list(rates.values())),
        unsafe=region(system.unsafe, "property.unsafe"),
        reach=region(system.reach, "property.reach"),
        initially=initial_region(system),
        watched=watching.circuit.graph(watched) if watched else None,
        watched_names=watched_names(entries),
    )


def _mapped(value: Value, hold: Callable[[Affine], Affine], old: Circuit, new: Circuit) -> Value:
    """Return a value of the old circuit in the new one, with `hold` applied to what varies."""
    if isinstance(value, tuple):
        return tuple(_mapped(entry, hold, old, new) for entry in value)
    if isinstance(value, Constraint | And | Or):
        flag = old.indicator(value)
        return new.compare(HALF - (hold(flag) if flag.terms else flag), False)
    if isinstance(value, Choice):
        options = tuple(_mapped(option, hold, old, new) for option in value.options)
        return Choice(hold(value.index) if value.index.terms else value.index, options)
    return hold(value) if isinstance(value, Affine) and value.terms else value
