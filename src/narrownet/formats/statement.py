"""Writes the problem that a proof is about, so that another checker needs none of our readers."""

import json
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from narrownet.formats.files import PathLike, write_file
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Apply, Dense, Sparse
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational, as_text
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import written, written_form
from narrownet.model.query import Constraint


def write_statement(problem: Problem | FlowProblem, path: PathLike) -> None:
    """Write a problem as JSON, with a chain too if it is piecewise linear and not too large."""
    statement = {"format": "narrownet-statement", "version": 1} | _plain(problem)
    if isinstance(problem, Problem) and problem.network.piecewise_linear:
        with suppress(InputError):
            statement["chain"] = _plain(problem.network.layers)
    write_file(path, json.dumps(statement, separators=(",", ":")))


def _plain(value: Any) -> Any:
    """Return a value of the model with its fields by name, and its terms as proofs write them."""
    match value:
        case Network():
            return _plain(value.graph)
        case Layer():
            return _fields(value, "activation", "inputs", "carry", "rows")
        case Dense() | Sparse():
            named = _fields(value, "first", "sources", "weights", "bias")
            return {"kind": type(value).__name__.lower()} | named
        case Apply():
            return {"kind": "apply"} | _fields(value, "first", "sources", "activation")
        case Activation():
            return [value.name, as_text(value.parameter)]
        case Horizon(first, last):
            return [str(first), None if last is None else str(last)]
        case Constraint():
            return written(value)
        case Affine():
            return written_form(value)
        case np.ndarray() if value.dtype.kind == "i":
            return value.tolist()
        case np.ndarray() if value.ndim == 1:
            return [as_text(Rational(entry)) for entry in value.tolist()]
        case np.ndarray() | tuple():
            return list(map(_plain, value))
        case Rational():
            return as_text(value)
    return _fields(value, *(f.name for f in fields(value))) if is_dataclass(value) else value


def _fields(value: object, *names: str) -> dict[str, Any]:
    return {name: _plain(getattr(value, name)) for name in names}
