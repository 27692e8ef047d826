"""Makes a suite: draws twins, confirms their answers on the saved bytes, and writes the folder."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random
from typing import TypeAlias

from narrownet.challenge.evidence import holds_exactly, holds_in_floats, prove, witness_text
from narrownet.challenge.make.fairness import sweep
from narrownet.challenge.make.families import Family
from narrownet.challenge.make.puzzles import Puzzle
from narrownet.challenge.runtime import Runtime
from narrownet.challenge.suite import Suite, read_suite
from narrownet.formats.csv_table import csv_text
from narrownet.formats.files import read_bytes, write_file
from narrownet.formats.onnx_reader import parse_onnx
from narrownet.formats.onnx_writer import onnx_bytes
from narrownet.formats.rounding import rounded
from narrownet.formats.vnnlib_reader import parse_vnnlib
from narrownet.formats.vnnlib_writer import vnnlib_text
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError, SoundnessError
from narrownet.model.network import Network
from narrownet.model.numbers import as_text
from narrownet.verifier.enumeration import engine

FORMAT = {"format": "narrownet-challenge", "version": 1}
COLUMNS = (
    *("onnx", "vnnlib", "verdict", "vnnlib2", "family", "size", "twin", "layers"),
    *("track", "margin", "float32_check", "evidence", "source"),
)
SECONDS = 60
_MAX_DRAWS = 200
_POLL_SECONDS = 0.1
_PARTS = ("onnx", "vnnlib", "vnnlib2", "answers")
_OURS = re.compile(r"\d{3}\.(onnx|vnnlib|witness\.txt|proof\.jsonl|drat|cnf|tm)")

Plan: TypeAlias = Sequence[tuple[Family, int]]


@dataclass(frozen=True)
class _Made:
    """An instance with no name yet. `files` holds, by column, a path's pattern and its content."""

    cells: dict[str, object]
    files: dict[str, tuple[str, str | bytes]]


def make_suite(
    folder: Path, seed: int, plan: Plan, budget: Budget, executor: Executor | None
) -> Suite:
    """Write a pair of twins for each family and size, under names that are drawn by lot.

    If the budget ends first, the folder is left as it was and the suite has no instances.
    """
    _claim(folder)
    try:
        with tempfile.TemporaryDirectory(
            prefix="narrownet-", ignore_cleanup_errors=True
        ) as scratch:
            made = list(_drawn(plan, seed, Path(scratch), budget, executor))
    except OutOfTime:
        return Suite(folder, seed, ())
    _clear(folder)
    write_file(folder / "suite.json", json.dumps({**FORMAT, "seed": seed}) + "\n")
    _write(folder, made, _order(plan, seed))
    return Suite(folder, seed, read_suite(folder))


def _drawn(
    plan: Plan, seed: int, scratch: Path, budget: Budget, executor: Executor | None
) -> Iterator[_Made]:
    """Yield the instances in the order of the plan, wherever they are made."""
    tasks = [(family, size, seed, scratch / f"{family.name} {size}") for family, size in plan]
    futures = [executor.submit(_twins, *task, Budget()) for task in tasks] if executor else []
    for done, (family, size) in enumerate(plan):
        budget.monitor.update(f"{family.name} {size}", done / len(plan))
        budget.check()
        while futures and wait([futures[done]], _POLL_SECONDS).not_done:
            budget.check()
        yield from futures[done].result() if futures else _twins(*tasks[done], budget)


def _twins(family: Family, size: int, seed: int, proof: Path, budget: Budget) -> list[_Made]:
    random = Random(f"{seed} {family.name} {size}")
    provable = proof if size <= family.proved_up_to else None
    track = "float32" if size <= family.float32_up_to else "real"
    cells: dict[str, object] = {"family": family.name, "size": size, "track": track}
    for _ in range(_MAX_DRAWS):
        twins = family.draw(random, size)
        shapes = [[layer.size for layer in twin.network.layers] for twin in twins]
        if shapes[0] == shapes[1]:
            made = [_confirmed(t, cells, provable, random, budget) for t in twins]
            if made[0] and made[1]:
                return [made[0], made[1]]
    raise AssertionError(f"no draw of {family.name} {size} is fair, with twins of one shape")


def _confirmed(
    puzzle: Puzzle, cells: dict[str, object], proof: Path | None, random: Random, budget: Budget
) -> _Made | None:
    """Return the puzzle's files with its evidence, or None if it is unfair on its track.

    With `proof`, a scratch file, an `unsat` is proved there.
    """
    saved = rounded(Network(puzzle.network.layers))
    if saved.changed:
        raise SoundnessError("the answer would not describe the file")
    model, text = onnx_bytes(saved.network), vnnlib_text(puzzle.query, "1.0")
    network, query = parse_onnx(model), parse_vnnlib(text)
    files: dict[str, tuple[str, str | bytes]] = {
        "onnx": ("onnx/{}.onnx", model),
        "vnnlib": ("vnnlib/{}.vnnlib", text),
        "vnnlib2": ("vnnlib2/{}.vnnlib", vnnlib_text(puzzle.query, "2.0")),
        "source": ("answers/{}" + puzzle.source_ending, puzzle.source),
    }
    check = ""
    if puzzle.witness:
        if not holds_exactly(network, query, puzzle.witness):
            raise SoundnessError("the planted witness fails")
        files["evidence"] = "answers/{}.witness.txt", witness_text(network, query, puzzle.witness)
        if cells["track"] == "float32":
            runtime, check = Runtime(model), "witness replayed"
            is_float = runtime.cast(puzzle.witness) == puzzle.witness
            if not (is_float and holds_in_floats(runtime, query, puzzle.witness)):
                return None
    else:
        if cells["track"] == "float32":
            swept = sweep(model, network.depth, query, random)
            if swept.hit:
                return None
            check = str(swept)
        if proof:
            # Enumeration takes the same course however fast the machine is.
            proved = prove(network, query, proof, budget, engine.decide)
            budget.check()
            if not proved:
                raise SoundnessError("the verifier does not confirm the planted answer")
            files["evidence"] = "answers/{}.proof.jsonl", read_bytes(proof)
        else:
            if not puzzle.refutation:
                raise SoundnessError("nothing proves the planted answer")
            files["evidence"] = "answers/{}.drat", puzzle.refutation
    verdict = "sat" if puzzle.witness else "unsat"
    facts = {"verdict": verdict, "layers": network.depth, "margin": as_text(puzzle.margin)}
    return _Made({**cells, **facts, "float32_check": check}, files)


def _claim(folder: Path) -> None:
    """Refuse, before any work, a folder that cannot be written or holds another benchmark."""
    names = ("instances.csv", "instances2.csv", "expected.csv", "suite.json", *_PARTS)
    if any(os.path.exists(folder / name) for name in names) and not _is_suite(folder):
        raise InputError("this folder holds another benchmark; name a new one", str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder: {error.strerror}", str(folder)) from error


def _is_suite(folder: Path) -> bool:
    mark = folder / "suite.json"
    return mark.is_file() and b'"narrownet-challenge"' in read_bytes(mark)


def _clear(folder: Path) -> None:
    """Remove an earlier suite's files, whose answers would no longer fit their names."""
    (folder / "expected.csv").unlink(missing_ok=True)
    for part in _PARTS:
        for path in folder.glob(f"{part}/*"):
            if _OURS.fullmatch(path.name):
                path.unlink()


def _order(plan: Plan, seed: int) -> list[int]:
    """Draw the order of the instances by lot, one edition after another."""
    order: list[int] = []
    for _, group in groupby(plan, lambda entry: entry[0].edition):
        part = [(family.name, size) for family, size in group]
        indices = range(len(order), len(order) + 2 * len(part))
        order += Random(f"{seed} names {part}").sample(indices, len(indices))
    return order


def _write(folder: Path, made: Sequence[_Made], order: Sequence[int]) -> None:
    """Write the files in the order of their names, so that their dates tell nothing either."""
    names = {index: f"{place:03}" for place, index in enumerate(order)}
    rows = []
    for index, name in names.items():
        row = {**made[index].cells, "twin": f"onnx/{names[index ^ 1]}.onnx"}
        for column, (pattern, content) in made[index].files.items():
            row[column] = pattern.format(name)
            write_file(folder / pattern.format(name), content)
        rows.append(row)
    for name, column in (("instances.csv", "vnnlib"), ("instances2.csv", "vnnlib2")):
        listed = ([str(row["onnx"]), str(row[column]), str(SECONDS)] for row in rows)
        write_file(folder / name, csv_text(listed))
    cells = ([str(row[column]) for column in COLUMNS] for row in rows)
    write_file(folder / "expected.csv", csv_text([COLUMNS, *cells]))
