"""ONNX's element types, by name.

Whatever its type, a constant is held as booleans, int64, float64 or rationals.
"""

import numpy as np

from narrownet.formats.onnx_graph.trace import Array
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError
from narrownet.model.graph import rounded

# The distance from 1 to the next number of each type.
FLOATS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
# The least and the greatest number of each type.
INTEGERS = {f"int{n}": (-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (4, 8, 16, 32, 64)} | {
    f"uint{n}": (0, 2**n - 1) for n in (4, 8, 16, 32, 64)
}
# A text is held as its position in the list that it comes from.
TEXT = "string"

_RENAMED = {"float": "float32", "double": "float64"}
NAMES: dict[int, str] = {
    code: _RENAMED.get(name.lower(), name.lower())
    for name, code in proto.TensorProto.DataType.items()
}


def type_name(code: int) -> str:
    """Return the name of a type that is supported."""
    name = NAMES.get(code, str(code))
    if name not in (*FLOATS, *INTEGERS, "bool", TEXT):
        raise InputError(f"the element type {name} is not supported")
    return name


def rounded_to(array: Array, name: str) -> Array:
    """Return the nearest numbers of a float type."""
    floats = rounded(array)
    if name != "bfloat16":
        return floats.astype(name).astype(np.float64)
    digits, powers = np.frexp(floats)
    nearest = np.asarray(np.ldexp(np.rint(np.ldexp(digits, 8)), powers - 8))
    return nearest.astype(np.float32).astype(np.float64)


def as_integers(array: Array, name: str) -> Array:
    """Return whole numbers in an integer type. Past its ends they wrap around, as in a runtime."""
    low, high = INTEGERS[name]
    if array.dtype.kind in "fO":
        if not ((array >= low) & (array < high + 1) & (array < 2**63)).all():
            raise InputError(f"a number is beyond the range of {name}")
        if (array != array.astype(np.int64)).any():
            raise InputError(f"it gives a fraction, where the type is {name}")
    whole = array.astype(np.int64, copy=False)
    if name == "uint64" and (whole < 0).any():
        raise InputError("a uint64 of 2^63 or more is not supported")
    return whole if name.endswith("64") else np.asarray((whole - low) % (high - low + 1) + low)
