"""Reads a `torch.nn.Module` through PyTorch's own ONNX exporter, so that any `forward` works."""

import inspect
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_proto import proto
from narrownet.formats.onnx_reader import parse_onnx
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import Network

# What hands a tensor's values to Python, where tracing cannot follow them.
_ESCAPES = {"__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
_ESCAPES |= {"allclose", "equal", "is_nonzero"}
_SAMPLES, _TOLERANCE = 16, 1e-3
_RECURRENT = torch.nn.RNNCellBase | torch.nn.RNNBase

# One shape, or shapes nested as the arguments of `forward` are.
Shapes: TypeAlias = Sequence[Any]


class _NoEscapes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets Python see the values of a module's own parameters and buffers only."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.own = {*map(id, module.parameters()), *map(id, module.buffers())}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        escapes = name in _ESCAPES or function == torch.Tensor.data.__get__
        if escapes and not self.own.issuperset(map(id, args)):
            raise InputError(
                "`forward` branches on a tensor's values, or takes them out of PyTorch; "
                "use tensor operations such as torch.where"
            )
        return function(*args, **(kwargs or {}))


def read_torch(module: Any, input_shape: Shapes | None, approximate: bool) -> Network:
    """Return what a module computes in evaluation mode, on inputs of those shapes."""
    name, parts = type(module).__name__, list(module.modules())
    try:
        shapes = _argument_shapes(module, input_shape)
    except InputError as error:
        raise InputError(str(error), name) from error
    example = torch.zeros(())
    for parameter in module.parameters():
        example = example.to(parameter)
    seeded = torch.Generator().manual_seed(0)
    modes, stream = [part.training for part in parts], io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with _NoEscapes(module):
                module.eval()(*_nested(shapes, example.new_zeros))
            points, expected = [], []
            for _ in range(_SAMPLES):
                point = _nested(shapes, lambda s: torch.randn(s, generator=seeded).to(example))
                points.append(_flat(point))
                expected.append(_flat(module(*point)))
            inputs = {f"input{i or ''}": shape for i, shape in enumerate(_leaves(shapes))}
            # PyTorch would fold constants in floats, which rounds.
            options = {"dynamo": False, "do_constant_folding": False, "input_names": [*inputs]}
            torch.onnx.export(module, _nested(shapes, example.new_zeros), stream, **options)
    except InputError as error:
        raise InputError(str(error), name) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        remedy = f"check input_shape, now {[*shapes] if shapes[1:] else [*shapes[0]]}"
        raise InputError(f"PyTorch cannot export it ({cause}); {remedy}", name) from error
    finally:
        for part, mode in zip(parts, modes, strict=True):
            part.training = mode
    slopes = [getattr(part, key, 0) for part in parts for key in ("negative_slope", "alpha")]
    if example.dtype == torch.float64 and any(
        isinstance(slope, float) and float(np.float32(slope)) != slope for slope in slopes
    ):
        warn(f"{name}: an activation's parameter was rounded to float32")
    network = parse_onnx(_with_inputs(stream.getvalue(), inputs), name, approximate=approximate)
    got = run_in_floats(network.graph, np.array(points))
    gap = np.abs(got - expected).max() if got.shape == np.shape(expected) else np.inf
    if gap > max(_TOLERANCE, 8 * torch.finfo(example.dtype).eps) * max(1, np.abs(expected).max()):
        warn(
            f"{name}: the network read differs from the module by {gap:.3g} on sampled points; "
            "the exporter loses in-place changes to views, and tensors built from Python lists"
        )
    return network


def _flat(output: Any) -> NDArray[np.float64]:
    """Return a tensor, or the tensors in nested tuples, lists and dictionaries, as one vector."""
    if isinstance(output, torch.Tensor):
        return np.array(output.detach().cpu().double().numpy()).ravel()
    parts = output.values() if isinstance(output, dict) else output or ()
    return np.concatenate([np.zeros(0), *map(_flat, parts)])


def _is_shape(shapes: Shapes) -> bool:
    return not any(isinstance(part, Sequence) and not isinstance(part, str) for part in shapes)


def _nested(shapes: Shapes, make: Callable[[tuple[int, ...]], Any]) -> Any:
    return make(tuple(shapes)) if _is_shape(shapes) else tuple(_nested(s, make) for s in shapes)


def _leaves(shapes: Shapes) -> list[Shapes]:
    return [shapes] if _is_shape(shapes) else [leaf for part in shapes for leaf in _leaves(part)]


def _with_inputs(exported: bytes, inputs: Mapping[str, Shapes]) -> bytes:
    """The exporter drops an input that `forward` does not use, which would renumber the rest."""
    model = proto.ModelProto.FromString(exported)
    kept = {end.name: end for end in model.graph.input}
    if inputs.keys() <= kept.keys():
        return exported
    ends = []
    for name, shape in inputs.items():
        ends.append(end := kept.pop(name, proto.ValueInfoProto(name=name)))
        if not end.HasField("type"):
            end.type.tensor_type.elem_type = proto.TensorProto.FLOAT
            end.type.tensor_type.shape.SetInParent()
            for length in shape:
                end.type.tensor_type.shape.dim.add(dim_value=length)
    model.graph.ClearField("input")
    model.graph.input.extend([*ends, *kept.values()])
    return model.SerializeToString()


def _argument_shapes(module: Any, given: Shapes | None) -> Shapes:
    """Return a shape, or a tuple of them, for each argument of `forward` that is to be an input."""
    if given and not _is_shape(given):
        return given
    parts = list(module.modules())
    recurrent = [part for part in parts if isinstance(part, _RECURRENT)]
    first = tuple(given or _first_shape(parts))
    second = _second_argument(module)
    required = second is not None and second.default is second.empty
    # On a whole sequence a recurrent layer starts from zeros, unless it is told otherwise.
    if not required and not isinstance(module, torch.nn.RNNCellBase if given else _RECURRENT):
        if recurrent and second is not None and second.default is None:
            warn(
                f"{type(module).__name__}: the argument {quoted(second.name)} is left out; "
                "to make it an input, give input_shape as a list of shapes"
            )
        return [first]
    if len(recurrent) != 1:
        raise InputError("`forward` has several inputs; give input_shape as a list of shapes")
    cell = recurrent[0]
    state = (*first[:-1], cell.hidden_size)
    if isinstance(cell, torch.nn.RNNBase):
        batch = first[0 if cell.batch_first else 1] if len(first) == 3 else 1
        state = (cell.num_layers * (1 + cell.bidirectional), batch, cell.hidden_size)
    return [first, (state, state) if isinstance(cell, torch.nn.LSTMCell | torch.nn.LSTM) else state]


def _second_argument(module: Any) -> inspect.Parameter | None:
    if isinstance(module, torch.jit.ScriptModule):
        return None
    arguments = inspect.signature(module.forward).parameters.values()
    positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    return positional[1] if positional[1:] else None


def _first_shape(parts: Sequence[Any]) -> tuple[int, ...]:
    for part in parts:
        if isinstance(part, torch.nn.Linear):
            return 1, part.in_features
        # A cell inside a module with one input may be run along a sequence.
        if isinstance(part, torch.nn.RNNCellBase) and _second_argument(parts[0]):
            return 1, part.input_size
        # Inside a module, a recurrent layer reads a sequence whose length only the user knows.
        if isinstance(part, torch.nn.RNNBase) and part is parts[0]:
            return 1, 1, part.input_size
        if any(parameter.ndim > 1 for parameter in part.parameters(recurse=False)):
            break
    raise InputError("it does not start with a Linear layer; give input_shape")
