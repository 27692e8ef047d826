"""Files past each limit of the readers, and a command that is held to 1 GB."""

import gzip
import json
import resource
from pathlib import Path

import numpy as np
from onnx_cases import graph, model, node, weights

SAMPLES = Path(__file__).parent / "formats" / "samples"
HEAD = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)"
HEAD += "(declare-const Y_1 Real)\n"
NETWORK = '{"format": "narrownet-network", "version": 1, "layers": '
LAYER = {"weights": [["1e9999"] * 99] * 99, "bias": ["0"] * 99, "activation": "relu"}
ENDLESS = graph(["t = Relu s", "c2 = Identity c"], {"i": [], "c": [], "s": [1, 3]}, ["c2", "t"])


def packed(text, mebibytes):
    """A gzip file may be many members in a row, which makes a large one quick to build."""
    return gzip.compress((text * (2**20 // len(text))).encode()) * mebibytes


def chain(first, step, count, shape=(1, 3), **constants):
    """`first` gives v0, `step` goes from {0} to {1}, and the last is added to the input."""
    steps = [step.format(f"v{i}", f"v{i + 1}") for i in range(count)]
    return model([first, *steps, f"y = Add x v{count}"], shape, **constants)


def nested(opening, inner, depth):
    return f"{HEAD}(assert {opening * depth}{inner}{')' * depth})"


def tensors(count):
    hidden = "".join(f'(declare-hidden H{i} real [1] "h")' for i in range(count))
    ends = f"(declare-input X real [2]) {hidden} (declare-output Y real [2])"
    return f"(vnnlib-version <2.0>) (declare-network N {ends})"


# The file's name, which says what is wrong with it: its content, and a part of the message.
OVERSIZED = {
    "size.onnx.gz": (lambda: packed("\0", 2000), "limit of 256 MiB"),
    "size.json.gz": (lambda: packed(" ", 2000), "limit of 128 MiB"),
    "size.nnet.gz": (lambda: packed("\n", 2000), "limit of 64 MiB"),
    "size.vnnlib.gz": (lambda: packed(" ", 2000), "limit of 32 MiB"),
    "size.csv.gz": (lambda: packed("\n", 2000), "limit of 16 MiB"),
    "lines.csv.gz": (lambda: packed("a,b\n", 15), "250,000 lines"),
    "cells.csv.gz": (lambda: packed("a,", 15), "2,097,152 cells"),
    "numbers.points.gz": (lambda: packed("1 " * 511 + "1\n", 15), "1,048,576 numbers"),
    "exponents.points": (lambda: "1e-9999,1e-9999\n" * 200_000, "add over 16 MiB"),
    "lists.json.gz": (lambda: packed("[[]],", 24), "8,388,608 lists"),
    "values.json.gz": (lambda: packed("[],", 120), "16,777,216 values"),
    "nesting.json": (lambda: NETWORK + "[" * 10**6, "nested too deeply"),
    "exponents.json": (lambda: f"{NETWORK}[{json.dumps(LAYER)}]}}", "add over 16 MiB"),
    "layers.nnet": (lambda: "2000001,1,1,1,\n" + "1," * 2000002, "2,000,000 layers"),
    "blank.nnet.gz": (lambda: packed("\n", 60), "the file ends"),
    "commas.nnet.gz": (lambda: packed(",", 60), "expected 4 numbers"),
    "nesting.vnnlib": (lambda: nested("(and ", "true", 10**6), "nest deeper than 2,000"),
    "negations.vnnlib": (lambda: nested("(not ", "true", 1000), "alternate more than 100"),
    "branches.vnnlib": (lambda: HEAD + "(assert (or (< X_0 0) (< Y_0 0)))" * 60, "expands past"),
    "exponent.vnnlib": (lambda: HEAD + "(assert (< X_0 1e999999999))", "beyond ±10,000"),
    "exponents.vnnlib": (lambda: HEAD + "(assert (< X_0 1e9999))" * 10**6, "add over 16 MiB"),
    "product.vnnlib": (lambda: f"{HEAD}(assert (< X_0 (* {'1e9999 ' * 999})))", "1,048,576 bits"),
    "digits.vnnlib": (lambda: f"{HEAD}(assert (< X_0 {'7' * 2**24}))", "10,000,000 digits"),
    "tensors.vnnlib": (lambda: tensors(500_000), "10,000 tensors"),
    "spaces.vnnlib.gz": (lambda: packed(" ", 8), "is not declared"),
    "brackets.vnnlib": (lambda: "(set-info " + "[ " * 10**5, "the file ends"),
    "tensor.onnx": (lambda: model(["y = Expand x s"], s=[2**40, 3]), "4,194,304 elements"),
    "tensors.onnx": (
        lambda: chain("v0 = ConstantOfShape s", "{1} = Tile {0} r", 500, s=[2**20, 3], r=[1, 1]),
        "33,554,432 elements",
    ),
    "neurons.onnx": (
        lambda: chain("v0 = Expand x s", "{1} = Relu {0}", 500, s=[2**20, 3]),
        "8,388,608 neurons",
    ),
    "dense.onnx": (lambda: chain("v0 = Relu x", "{1} = Relu {0}", 50, (1, 2800)), "dense layers"),
    "folding.onnx": (
        lambda: chain("v0 = Neg w", "{1} = Div {0} k", 500, w=weights(30_000, 3), k=2.0),
        "1,048,576 operations",
    ),
    "squaring.onnx": (lambda: chain("v0 = Neg w", "{1} = Mul {0} {0}", 99, w=0.3), "65,536 bits"),
    "convolutions.onnx": (
        lambda: chain("v0 = Relu x", "{1} = Conv {0} k", 99, (1, 512, 256), k=weights(512, 512, 1)),
        "1,073,741,824 multiplications",
    ),
    "pairs.onnx": (lambda: model(["y = Hardmax x"], (1, 5000)), "4,194,304 elements"),
    "loop.onnx": (
        lambda: model([node("y = Loop _ go x", body=ENDLESS)], go=np.array(True)),
        "15,000 nodes",
    ),
}


def written(name, folder):
    """Write one of the files, and return the words of the command that reads it."""
    path, content = folder / name, OVERSIZED[name][0]()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if ".vnnlib" in name:
        return ["verify", path, "--network", SAMPLES / "network_v1.json"]
    if ".points" in name:
        return ["radius", SAMPLES / "network_v1.json", "--points", path]
    return ["batch" if ".csv" in name else "convert", path, "-o", folder / "out.json"]


def capped():
    """Hold the calling process to 1 GB of address space."""
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
