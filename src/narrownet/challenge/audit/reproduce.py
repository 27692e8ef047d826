"""Replays witnesses for network.onnx and query.vnnlib, which lie beside this script.

    python reproduce.py [WITNESS_FILE ...]

It needs only numpy and onnxruntime, and evaluates the query in exact fractions. Without arguments
it exits with 0 if witness.txt meets the query and tool-witness.txt does not. Where there is no
witness.txt the query is unsat, and random inputs are tried as well.
"""

import math
import operator
import random
import re
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

HERE = Path(__file__).parent
SAMPLES = 1000
OPERATORS: dict[str, Callable[..., Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "not": operator.not_,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "-": lambda first, *rest: first - sum(rest) if rest else -first,
}


def parse(text: str) -> list[Any]:
    """Return the asserted terms as nested lists, with the variables called X_i and Y_j."""
    text = re.sub(r";.*", "", text)
    for role, letter in (("input", "X"), ("output", "Y")):
        for name in re.findall(rf"declare-{role}\s+(\w+)", text):
            text = re.sub(rf"\b{name}\[(?:0,\s*)*(\d+)\]", rf"{letter}_\1", text)
    stack: list[list[Any]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token)
    return [command[1] for command in stack[0] if command[0] == "assert"]


def evaluate(term: Any, values: dict[str, Fraction]) -> Any:
    """Return the exact value of a term."""
    if isinstance(term, str):
        return values[term] if term in values else Fraction(term)
    return OPERATORS[term[0]](*(evaluate(part, values) for part in term[1:]))


def bounds(term: Any, name: str) -> list[float]:
    """Return the constants that a variable is compared with."""
    if isinstance(term, str):
        return []
    if len(term) == 3 and term[0] in ("<=", ">=") and term[1] == name:
        return [] if re.search("[XY]_", str(term[2])) else [float(evaluate(term[2], {}))]
    return [bound for part in term for bound in bounds(part, name)]


def main(arguments: list[str]) -> int:
    """Print what each witness does, and return the exit status."""
    session = onnxruntime.InferenceSession(HERE / "network.onnx", None, ["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    shape = [n if isinstance(n, int) else 1 for n in port.shape]
    kind = np.float64 if port.type == "tensor(double)" else np.float32
    query = ["and", *parse((HERE / "query.vnnlib").read_text(encoding="utf-8-sig"))]

    def meets(x: list[Fraction], show: bool = True) -> bool:
        tensor = np.array([float(value) for value in x], kind).reshape(shape)
        y = session.run(None, {port.name: tensor})[0].ravel().tolist()
        if show:
            print(f"  input  {tensor.ravel().tolist()}\n  output {y}")
        if not all(map(math.isfinite, y)):
            return False
        values = {f"X_{i}": value for i, value in enumerate(x)}
        values |= {f"Y_{j}": Fraction(value) for j, value in enumerate(y)}
        return bool(evaluate(query, values))

    true, claimed = HERE / "witness.txt", HERE / "tool-witness.txt"
    confirmed = True
    for path in list(map(Path, arguments)) or filter(Path.exists, (true, claimed)):
        print(path.name)
        pairs = re.findall(r"\(\s*X_\d+\s+([^\s()]+)\s*\)", path.read_text())
        met = meets(list(map(Fraction, pairs)))
        print("  meets the query: the answer is sat" if met else "  does not meet the query")
        confirmed &= met == (path != claimed)
    if not arguments and not true.exists():
        box = [bounds(query, f"X_{i}") or [0] for i in range(math.prod(shape))]
        draw = random.Random(0).uniform
        points = ([Fraction(draw(min(b), max(b))) for b in box] for _ in range(SAMPLES))
        hits = sum(meets(point, show=False) for point in points)
        print(f"{hits} of {SAMPLES} random inputs meet the query")
        confirmed &= hits == 0
    return 0 if confirmed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
