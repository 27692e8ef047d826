"""Loading machines and compiling them to blocks."""

import contextlib
from collections.abc import Iterator

from narrownet.construct.decoding import Decoder, Origin
from narrownet.construct.launch import Launch, launch, translate
from narrownet.construct.step import compile_block
from narrownet.construct.variants import Variant, reversible_block
from narrownet.formats.files import PathLike, kind
from narrownet.formats.machine.source import read_machine
from narrownet.machines.block_code import BlockCode
from narrownet.machines.machine import Configuration, Machine, MachineError, Word
from narrownet.machines.universal import universal_machine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import Network
from narrownet.model.numbers import Number, Point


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


def start_on(machine: Machine, word: Word | None) -> Configuration:
    """Return the start on a user's word, with a warning of letters that may be mistakes."""
    start = machine.initial(word)
    if letters := machine.unread(start):
        named = ", ".join(map(quoted, letters[:5]))
        warn(f"no rule reads {named} of the input, so the machine stops if its head gets there")
    return start


@refusing_bad_machines()
def compile_machine(
    machine: PathLike | Machine,
    *,
    width: int = 4,
    digits: str = "paper",
    binary: bool = False,
    input: Word | None = None,
    activation: str = "relu",
    slope: Number | None = None,
    contractive: bool = False,
    output: PathLike | None = None,
) -> Network:
    """Return the block whose iterates follow `machine`, and write it to `output` if given.

    The alphabet includes the symbols of `input`, or of the default input. With `binary` the machine
    is block-coded into two symbols first. In `leaky_relu`, of `slope` ½ by default, widths 2 and 3
    run a reversible form of the machine in dyadic digits, and width 3 keeps the flag. A
    `contractive` block has one neuron more, and layers of spectral norm at most ½.
    """
    variant, loaded = Variant.of(width, activation, slope, contractive), load_machine(machine)
    subject = translate(loaded, start_on(loaded, input), binary=binary)
    if variant.reversible:
        if binary:
            raise InputError(
                "the reversible machine has many symbols anyway; leave it out", "binary"
            )
        return _saved(reversible_block(subject.machine, input, variant), output)
    block = compile_block(subject.machine, width, digits)
    if not binary:
        origin = Origin.of_machine(subject.machine, input)
        block = block.with_notes({**block.notes, "machine": origin.notes()})
    return _saved(variant.rebuilt(block), output)


def compile_universal(
    *,
    width: int = 4,
    digits: str = "paper",
    activation: str = "relu",
    slope: Number | None = None,
    contractive: bool = False,
    output: PathLike | None = None,
) -> Network:
    """Return the one block that runs every machine, and write it to `output` if given."""
    variant = Variant.of(width, activation, slope, contractive)
    if variant.reversible:
        raise InputError("in leaky ReLU the universal block has width 4; leave this out", "width")
    return _saved(variant.rebuilt(compile_block(universal_machine(), width, digits)), output)


def compile_start(block: Network, machine: Machine, word: Word | None, binary: bool) -> Point:
    """Return the point from which the block that `compile_machine` gave runs on `word`."""
    decoder = Decoder.of(block.notes, block.inputs)
    assert decoder is not None
    if binary:
        return decoder.encode(translate(machine, machine.initial(word), binary=True).start)
    return decoder.encode(decoder.initial(word))


@refusing_bad_machines()
def block_code(machine: PathLike | Machine) -> BlockCode:
    """Return a two-symbol machine that simulates `machine`, with the code between their tapes."""
    loaded = load_machine(machine)
    return BlockCode(loaded.reading(loaded.initial()))


def exact_precision(network: Network) -> str:
    """Return float32 if it holds every weight, else float64: a rounded block is another machine."""
    from narrownet.formats.rounding import rounded

    return "float64" if rounded(network, "float32").changed else "float32"


def _saved(block: Network, output: PathLike | None) -> Network:
    if output is not None:
        from narrownet.api.files import save_network

        precision = exact_precision(block) if kind(output) == ".onnx" else "float32"
        save_network(block, output, precision=precision)
    return block


@refusing_bad_machines()
def prepare_run(
    machine: PathLike | Machine,
    word: Word | None = None,
    *,
    universal: bool = False,
    binary: bool = False,
    digits: str = "dyadic",
    budget: Budget | None = None,
) -> Launch:
    """Return the run of `machine` on `word`, or on its default input, ready to be iterated."""
    loaded = load_machine(machine)
    translation = translate(loaded, start_on(loaded, word), binary=binary, universal=universal)
    try:
        return launch(translation, digits, budget)
    except OutOfTime:
        raise InputError("stopped before the block was built; allow more time") from None
