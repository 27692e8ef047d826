"""Softmax and ArgMax, with their relatives.

All are made of differences of scores. Those are affine, so what the scores share cancels before
anything is bounded, and each divisor is plainly at least 1.
"""

from collections.abc import Callable

import numpy as np

from narrownet.formats.onnx_graph.activations import extreme_along_last_axis
from narrownet.formats.onnx_graph.arithmetic import add, divide, negated, summed
from narrownet.formats.onnx_graph.node import Node, Operators, Typed
from narrownet.formats.onnx_graph.shapes import flattened, moved
from narrownet.formats.onnx_graph.trace import (
    MAX_PAIRED,
    Symbolic,
    Tensor,
    Trace,
    others,
    pairs_fit,
    require_size,
)
from narrownet.model.activation import GATE
from narrownet.model.graph import Apply, Ids

operators = Operators()


def _leads(trace: Trace, own: Symbolic, rivals: Symbolic) -> Tensor:
    """Return how far each rival, along the last axis, is ahead."""
    return add(trace, rivals, Symbolic(own.ids[..., None]), -1)


def _log_odds(trace: Trace, own: Symbolic, rivals: Symbolic) -> Symbolic:
    """Return log(1 + Σ exp(rival − own))."""
    leads = _leads(trace, own, rivals)
    if rivals.shape[-1] == 1:
        return Symbolic(trace.applied("softplus", leads).ids[..., 0])
    return trace.applied("log", trace.sparse(trace.applied("exp", leads).ids, 1.0, 1.0))


def _shifted(trace: Trace, x: Symbolic) -> tuple[Symbolic, Symbolic]:
    """Return the largest of each row, and exp(x − that)."""
    largest = extreme_along_last_axis(trace, 1, x)
    return largest, trace.applied("exp", _leads(trace, largest, x))


def log_sum_exp(trace: Trace, scores: Tensor) -> Tensor:
    """Return log Σ exp along the last axis."""
    x = trace.lifted(scores)
    if x.shape[-1] > MAX_PAIRED:
        largest, terms = _shifted(trace, x)
        return add(trace, largest, trace.applied("log", summed(trace, terms)))
    first = Symbolic(x.ids[..., 0])
    return add(trace, first, _log_odds(trace, first, Symbolic(x.ids[..., 1:])))


def softmax(trace: Trace, scores: Tensor) -> Tensor:
    """Return exp(x) / Σ exp(x) along the last axis."""
    x = trace.lifted(scores)
    if not pairs_fit(x):
        _, terms = _shifted(trace, x)
        result = divide(trace, terms, Symbolic(trace.sparse(terms.ids, 1.0).ids[..., None]))
    elif x.shape[-1] == 2:
        result = trace.applied("sigmoid", add(trace, x, Symbolic(x.ids[..., ::-1]), -1))
    else:
        terms = trace.applied("exp", _leads(trace, x, Symbolic(others(x.ids))))
        result = trace.applied("reciprocal", trace.sparse(terms.ids, 1.0, 1.0))
    return _ordered_like(trace, result, x)


def _log_softmax(trace: Trace, scores: Tensor) -> Tensor:
    x = trace.lifted(scores)
    if pairs_fit(x):
        result = negated(trace, _log_odds(trace, x, Symbolic(others(x.ids))))
    else:
        result = add(trace, x, moved(log_sum_exp(trace, x), lambda a: a[..., None]), -1)
    return _ordered_like(trace, result, x)


def _ordered_like(trace: Trace, result: Tensor, scores: Symbolic) -> Tensor:
    """Note that each row of the result is in the same order as that row of the scores."""
    trace.scores[result.shape[-1], trace.lifted(result).ids.tobytes()] = scores.ids
    return result


def winners(trace: Trace, x: Tensor, last: bool = False) -> Tensor:
    """Return 1 at the first (or `last`) of the largest in each row, and 0 elsewhere."""
    count = x.shape[-1]
    if last:
        flipped = winners(trace, moved(x, lambda a: a[..., ::-1]))
        return moved(flipped, lambda a: a[..., ::-1])
    if isinstance(x, np.ndarray):
        return np.asarray(x.argmax(-1)[..., None] == np.arange(count), np.int64)
    require_size([*x.shape, count, 2])
    ids = trace.scores.get((count, x.ids.tobytes()), x.ids).reshape(x.shape)
    earlier, later = np.triu_indices(count, 1)
    margins = add(trace, Symbolic(ids[..., earlier]), Symbolic(ids[..., later]), -1)
    holds = trace.applied(GATE, margins, np.array(1.0))
    # An element wins if it holds against each later one, and no earlier one holds against it.
    pairs, signs = np.zeros((count, count), np.int64), np.ones((count, count))
    pairs[earlier, later] = pairs[later, earlier] = np.arange(len(earlier))
    signs[later, earlier] = -1
    own = np.arange(count)
    rivals = own[:, None], others(own)
    tally = trace.sparse(holds.ids[..., pairs[rivals]], signs[rivals], 0.5 - own[::-1])
    flags = trace.applied(GATE, tally, np.array(1.0))
    if ids.size == count:
        contest = zip(flags.ids.ravel().tolist(), ids.ravel().tolist(), strict=True)
        trace.contests[int(flags.ids.min())] = dict(contest)
    return flags


def scores_of(trace: Trace, x: Symbolic) -> Ids | None:
    """Return the scores, if `x` is the softmax of one row of them, or names the largest."""
    flags, origin = x.ids.ravel(), trace.origin(x)
    if (scores := trace.scores.get((len(flags), flags.tobytes()))) is not None:
        return scores.ravel()
    if len(flags) == 1 and origin and not isinstance(step := origin[0], Apply):
        weights = step.weights[origin[1].item() % len(step.weights)]
        if len(step.sources) > 1 or len(set(weights.tolist())) < len(weights):
            return None
        flags = step.sources[0]
    contest = trace.contests.get(int(flags.min(initial=trace.size)), {})
    whole = len(flags) > 1 and sorted(flags.tolist()) == sorted(contest)
    return np.array([contest[flag] for flag in flags.tolist()]) if whole else None


def arg_max(trace: Trace, x: Tensor, last: bool = False) -> Tensor:
    """Return the position of the first (or `last`) of the largest in each row."""
    flags = winners(trace, x, last)
    if isinstance(flags, np.ndarray):
        return np.asarray(flags.argmax(-1))
    index = trace.sparse(flags.ids, np.arange(x.shape[-1]))
    trace.fold(index.ids.size)
    rows = flags.ids.reshape(index.ids.size, -1)
    trace.indices.update(zip(index.ids.ravel().tolist(), rows, strict=True))
    return index


@operators("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Tensor:
    functions: dict[str, Callable[[Trace, Tensor], Tensor]] = {
        "Softmax": softmax,
        "LogSoftmax": _log_softmax,
        "Hardmax": winners,
    }
    function = functions[node.operator]
    x = node.rounded() if function is winners else node.tensor()
    if node.scope.opset < 13:
        # Then a row was everything from the axis on.
        rows = function(node.trace, flattened(x, node.get("axis", 1)))
        return moved(rows, lambda a: a.reshape(x.shape))
    axis = node.get("axis", -1)
    rows = function(node.trace, moved(x, lambda a: np.moveaxis(a, axis, -1)))
    return moved(rows, lambda a: np.moveaxis(a, -1, axis))


@operators("ArgMax", "ArgMin")
def _arg_max(node: Node) -> Typed:
    trace, axis = node.trace, node.get("axis", 0)
    rows = moved(node.rounded(), lambda a: np.moveaxis(a, axis, -1))
    rows = rows if node.operator == "ArgMax" else negated(trace, rows)
    index = arg_max(trace, rows, bool(node.get("select_last_index", 0)))
    if node.get("keepdims", 1):
        index = moved(index, lambda a: np.expand_dims(a, axis))
    return Typed(index, "int64")
