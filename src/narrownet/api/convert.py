"""Changes a network's format, or unrolls it."""

from narrownet.api.files import NetworkSource, load_network, network_kind, write_network
from narrownet.api.ode import is_field, load_field
from narrownet.formats.files import PathLike, refuse_overwriting
from narrownet.formats.rounding import Rounding
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.errors import warn
from narrownet.model.numbers import count


def convert(
    source: NetworkSource,
    output: PathLike,
    *,
    unroll: int | str = 1,
    precision: str = "float32",
    allow_inexact: bool = False,
    until: str | None = None,
    approximate: bool = False,
    unscaled: bool = False,
) -> Rounding:
    """Write `unroll` copies of a network in a row, and return what the file holds.

    An autonomous field stands for its right-hand side. The other options
    are those of `load_network` and `save_network`.
    """
    network_kind(output)
    refuse_overwriting(output, source)
    copies = count(unroll, "unroll")
    if is_field(source) and isinstance(field := load_field(source), AutonomousField):
        source = field.network
    network = load_network(source, until=until, approximate=approximate, unscaled=unscaled)
    saved = write_network(network, output, precision, allow_inexact, copies)
    if saved.changed:
        warn("rounding changed the network, so its verdicts may differ; .json keeps it exact")
    return saved
