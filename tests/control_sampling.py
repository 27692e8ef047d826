"""The public control cases simulated in floats, from their descriptions and not from system files.

Each case takes the options of its system file and returns a step: from states and inputs, in rows,
to the next states.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

G = 32.2


def runtime(path):
    """The network of a file under ONNX Runtime, on one row at a time."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(str(path), options)
    (port,) = session.get_inputs()
    shape = [n if isinstance(n, int) else 1 for n in port.shape]
    dtype = np.float64 if "double" in port.type else np.float32

    def apply(row):
        return session.run(None, {port.name: row.astype(dtype).reshape(shape)})[0].ravel()

    return lambda rows: np.array([apply(row) for row in rows], dtype=np.float64)


def sample(rng, box, count):
    """Uniform points of a box, in rows."""
    lows, highs = np.array(box, dtype=float).reshape(-1, 2).T
    return rng.uniform(lows, highs, (count, len(box)))


def integrate(slope, x, period, substeps=1, method="rk4"):
    h = period / substeps
    for _ in range(substeps):
        k1 = slope(x)
        if method == "rk4":
            k2 = slope(x + h / 2 * k1)
            k3 = slope(x + h / 2 * k2)
            k1 = (k1 + 2 * k2 + 2 * k3 + slope(x + h * k3)) / 6
        x = x + h * k1
    return x


def columns(*values):
    return np.column_stack(values)


def double_integrator(data):
    controller = runtime(data / "control/double_integrator/controller.onnx")
    return lambda x, _: x @ [[1, 0], [1, 1]] + np.clip(controller(x), -1, 1) * [0.5, 1]


def vanderpol(data, **_):
    step = runtime(data / "control/vanderpol_learned_map/step.onnx")
    return lambda x, _: step(x)


def vcas(data, choice="middle", **_):
    names = (f"VertCAS_noResp_pra0{i}_v9_20HU_200.onnx" for i in range(1, 10))
    networks = [runtime(data / "control/vcas" / name) for name in names]
    down, up = [-G / 3, -7 * G / 24, -G / 4], [G / 4, 7 * G / 24, G / 3]
    choices = [[-G / 8, 0, G / 8], down, up, down, up] + [[-G / 3] * 3, [G / 3] * 3] * 2
    complying = [(1, 0), (-np.inf, 0), (0, np.inf)]
    for rate in (25, 25, 2500 / 60):
        complying += [(-np.inf, -rate), (rate, np.inf)]

    def one(h, v, tau, adv):
        scaled = np.array([[h / 16000, v / 5000, (tau - 20) / 40]])
        k = networks[round(adv) - 1](scaled).argmax()
        low, high = complying[k]
        a = 0 if k + 1 == adv and low <= v <= high else choices[k][choice == "middle"]
        return h - v - a / 2, v + a, tau - 1, k + 1

    return lambda x, _: np.array([one(*row) for row in x])


def small_rnn(data):
    cell = runtime(data / "control/small_rnn/cell.onnx")
    return lambda h, x: cell(columns(h, x))


def quadrotor(data, noise=False):
    controller = runtime(data / "control/quadrotor_6d/controller.onnx")

    def step(x, inputs):
        v, w = (inputs[:, :6], inputs[:, 6:]) if noise else (0, 0)
        u = np.clip(controller(x + v), [-np.pi / 3, -np.pi / 3, 0], [np.pi / 3, np.pi / 3, 19.6])
        return x + 0.1 * (columns(x[:, 3:], u * [9.8, -9.8, 1] - [0, 0, 9.8]) + w)

    return step


def spiral(data):
    field = runtime(data / "control/spiral_neural_ode/vector_field.onnx")
    return lambda x, _: integrate(field, x, 0.1)


def pendulum(data, instance="A", method="rk4", substeps=1):
    controller = runtime(data / "control/single_pendulum/controller_single_pendulum.onnx")
    period, method = (0.1, "euler") if instance == "C" else (0.05, method)

    def step(start, _):
        u = controller(start)[:, 0]
        return integrate(
            lambda x: columns(x[:, 1], 2 * np.sin(x[:, 0]) + 8 * u), start, period, substeps, method
        )

    return step


def acc(data, substeps=1):
    # ONNX Runtime refuses this file, so its weights are applied here.
    graph = onnx.load(data / "control/acc/controller_5_20.onnx").graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    *hidden, last = ([weights[n] for n in m.input[1:]] for m in graph.node if m.op_type == "Gemm")

    def step(start, _):
        x1, x2, _, x4, x5, _ = start.T
        z = columns(30 + 0 * x1, 1.4 + 0 * x1, x5, x1 - x4, x2 - x5) - 1
        for w, b in hidden:
            z = np.maximum(z @ w.T + b, 0)
        u = (z @ last[0].T + last[1])[:, 0]

        def slope(x):
            _, x2, x3, _, x5, x6 = x.T
            lead, ego = -2 * x3 - 4 - 1e-4 * x2**2, -2 * x6 + 2 * u - 1e-4 * x5**2
            return columns(x2, x3, lead, x5, x6, ego)

        return integrate(slope, start, 0.1, substeps)

    return step


def tora(data):
    controller = runtime(data / "control/tora/controllerTora.onnx")

    def step(start, _):
        u = controller(start)[:, 0] - 10
        return integrate(
            lambda x: columns(x[:, 1], -x[:, 0] + 0.1 * np.sin(x[:, 2]), x[:, 3], u), start, 1, 10
        )

    return step


def unicycle(data, substeps=1):
    controller = runtime(data / "control/unicycle/controllerB.onnx")

    def step(start, w):
        u1, u2 = (controller(start) - 20).T

        def slope(x):
            return columns(x[:, 3] * np.cos(x[:, 2]), x[:, 3] * np.sin(x[:, 2]), u2, u1 + w[:, 0])

        return integrate(slope, start, 0.2, substeps)

    return step
