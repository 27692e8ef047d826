"""Loading machines and compiling them to blocks."""

import contextlib
from collections.abc import Iterator

from narrownet.construct.launch import Launch, launch
from narrownet.construct.step import compile_block
from narrownet.formats.files import PathLike
from narrownet.formats.machine.source import read_machine
from narrownet.machines.machine import Machine, MachineError, Word
from narrownet.model.errors import InputError
from narrownet.model.network import Network


@contextlib.contextmanager
def refusing_bad_machines() -> Iterator[None]:
    """Report a `MachineError` as the bad input that it is."""
    try:
        yield
    except MachineError as error:
        raise InputError(str(error)) from error


def load_machine(source: PathLike | Machine) -> Machine:
    """Return the machine that a file, a bundled name or bbchallenge text stands for."""
    return source if isinstance(source, Machine) else read_machine(source)


@refusing_bad_machines()
def compile_machine(
    machine: PathLike | Machine, *, width: int = 4, digits: str = "paper"
) -> Network:
    """Return the ReLU block whose iterates follow `machine`, one step an iteration."""
    return compile_block(load_machine(machine), width, digits)


@refusing_bad_machines()
def prepare_run(
    machine: PathLike | Machine,
    word: Word | None = None,
    *,
    universal: bool = False,
    binary: bool = False,
    digits: str = "dyadic",
) -> Launch:
    """Return the run of `machine` on `word`, or on its default input, ready to be iterated."""
    loaded = load_machine(machine)
    return launch(loaded, loaded.initial(word), universal=universal, binary=binary, digits=digits)


def exact_precision(network: Network) -> str:
    """Return float32 if it holds every weight, else float64: a rounded block is another machine."""
    from narrownet.formats.rounding import rounded

    return "float64" if rounded(network, "float32").changed else "float32"
