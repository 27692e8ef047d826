"""The onnx package's own test cases: each is read rightly, or refused."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from narrownet import InputError
from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_graph.evaluation import OPERATORS
from narrownet.formats.onnx_reader import parse_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

# The package has no case for these, so other tests have.
WITHOUT_CASES = {"LinearClassifier", "LinearRegressor", "Normalizer", "Scaler", "ZipMap"}
# The first cases are many and large. In the others a float quotient is rounded onto a half.
LEFT_OUT = re.compile(r".*attention.*|test_dynamicquantizelinear(_expanded)?")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def variant(model, inputs, free):
    """Return the model with the first `free` float inputs as data, and a point for those."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    kept, point = [helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1])], [[0.0]]
    for end, value in zip(model.graph.input, inputs, strict=True):
        usable = value.dtype.kind == "f" and value.size and np.isfinite(value).all()
        if usable and len(kept) <= free:
            kept.append(
                helper.make_tensor_value_info(end.name, end.type.tensor_type.elem_type, value.shape)
            )
            point.append(value.ravel())
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, end.name))
    del model.graph.input[:]
    model.graph.input.extend(kept)
    return model.SerializeToString(), np.concatenate(point)


def outcome(content, point, outputs):
    try:
        network = parse_onnx(content)
    except InputError as error:
        return f"{'disputed' if 'ONNX Runtime' in str(error) else 'refused'}: {error}"
    if [tensor.shape for tensor in network.signature.outputs] != [y.shape for y in outputs]:
        return "wrong: the shapes"
    got = run_in_floats(network.graph, point[None])[0]
    expected = np.concatenate([y.astype(float).ravel() for y in outputs])
    coarse = any("16" in y.dtype.name and "int" not in y.dtype.name for y in outputs)
    tolerance = (2e-2 if coarse else 1e-4) * np.maximum(abs(expected), 1)
    # Where the case is NaN or infinite, the network may be undefined.
    right = (abs(got - expected) <= tolerance) | ~np.isfinite(expected)
    return "right" if right.all() else f"wrong: {got[~right][:3]}, not {expected[~right][:3]}"


def outcomes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    for case in cases:
        operators = {node.op_type for node in case.model.graph.node}
        inputs, outputs = ([*map(as_array, side)] for side in case.data_sets[0])
        tensors = all(isinstance(a, np.ndarray | np.generic) for a in (*inputs, *outputs))
        if tensors and operators <= set(OPERATORS) and sum(a.size for a in inputs) < 20_000:
            inputs, outputs = [*map(np.asarray, inputs)], [*map(np.asarray, outputs)]
            if LEFT_OUT.fullmatch(case.name) or any(a.dtype.kind in "OU" for a in outputs):
                continue
            variants = dict(variant(case.model, inputs, free) for free in (0, 1, 9))
            for free, (content, point) in enumerate(variants.items()):
                yield f"{case.name} {free}", operators, outcome(content, point, outputs)


def test_node_cases():
    right, faults = Counter(), {}
    for name, operators, result in outcomes():
        if result == "right":
            right.update(operators)
        # The runtime leaves dilations out of the padding that it works out.
        elif not result.startswith(
            ("refused", "disputed") if "dilations_same" in name else "refused"
        ):
            faults[name] = result
    assert not faults
    assert set(OPERATORS) - set(right) == WITHOUT_CASES
