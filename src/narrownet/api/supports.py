"""The answers to VNN-LIB 2.0's questions about a verifier."""

from narrownet.formats.onnx_graph.evaluation import OPERATORS
from narrownet.formats.onnx_reader import OPSETS


def supports() -> dict[str, tuple[str, ...]]:
    """Return the lines of each answer, by the name of its option without the dashes before it."""
    return {
        "onnx-opset-versions": (str(OPSETS[0]), str(OPSETS[-1])),
        "onnx-element-types": ("real",),
        "onnx-operators": tuple(sorted(OPERATORS)),
        "vnnlib-versions": ("1.0", "2.0"),
        "hidden-node-theories": ("NH", "H"),
        "multiple-input-output-theories": ("SIO", "MIO"),
        "multiple-network-theories": ("SNET", "MENET", "MINET", "MNET"),
        "multiple-node-comparison-theories": ("SNC", "MNC"),
        "arithmetic-complexity-theories": ("BND", "OUTC", "LIN", "POLY"),
        "optimised-disjunctive-reasoning": ("true",),
        "serialise-assignments": ("false",),
    }
