"""What `certify` returns. Its own subclass adds a page for notebooks."""

from dataclasses import dataclass, field

from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Point, approximately
from narrownet.model.system.definition import Definition


@dataclass(frozen=True)
class Certification:
    """Whether a certificate is proved. If not, `reason` says why.

    For a Lyapunov function, runs from the points of `box` with a value up to `level` stay among
    them and tend to `at`; if `hole` is not 0, they are only known to come that close to it.
    `function` is the one that was found, if none was given. For a barrier, runs stay in `box`, on
    the starts' side of `level`, which is 0. A condition fails at the state `witness`, under the
    disturbances `inputs`. `limit` is a state just above the level at which one fails. `proof` is
    the path of the proof, if one was written.
    """

    certified: bool
    level: float | None = None
    hole: float = 0.0
    witness: Point | None = None
    inputs: Point = ()
    reason: str = ""
    limit: Point | None = None
    at: Point | None = None
    box: Box | None = None
    function: str | None = None
    names: tuple[str, ...] = ()
    system: str = ""
    seconds: float = 0.0
    proof: str | None = None
    _definition: Definition | None = field(default=None, repr=False, compare=False)
    _function: Graph | None = field(default=None, repr=False, compare=False)
    _sign: int = field(default=1, repr=False, compare=False)


def facts(result: Certification) -> list[tuple[str, str]]:
    """Return what a result has to say, as names and texts."""

    def shown(point: Point | None) -> str:
        return ", ".join(
            f"{n} = {approximately(x)}" for n, x in zip(result.names, point or (), strict=False)
        )

    attracts = result.certified and result.at is not None
    whole = result._definition and result._definition.start[: len(result.names)]
    part = result.box if attracts and result.box != whole else None
    ranges = (f"[{approximately(a, 1)}, {approximately(b, -1)}]" for a, b in part or ())
    known = {
        "function": result.function,
        "at": shown(result.at) if any(result.at or ()) else "",
        "level": attracts and repr(result.level).removesuffix(".0"),
        "hole": attracts and f"{result.hole:g}",
        "within": " × ".join(ranges),
        "reason": result.reason,
        "witness": shown(result.witness),
        "inputs": ", ".join(map(approximately, result.inputs)),
    }
    return [(name, text) for name, text in known.items() if text]
