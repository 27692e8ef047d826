"""The public control cases as system files, with the hulls that sampling found for them.

Each function takes the folder of public data and returns the text of a file.
"""

import csv

VCAS_VERDICTS = {
    (choice, v): "unsat" if v in safe else "sat"
    for choice, safe in (("middle", ("-19.5", "-22.5")), ("worst", ("-19.5",)))
    for v in ("-19.5", "-22.5", "-25.5", "-28.5")
}

# For each horizon, the points (from 1) with a known counterexample.
RNN_COUNTEREXAMPLES = {
    2: (1, 4, 5, 8, 10, 13, 14, 15, 20, 22, 24),
    5: (4, 6, 24),
    10: (2, 4, 6, 10, 14, 15, 21, 22, 24),
    15: (4, 6, 10, 21, 22, 24),
    20: (1, 4, 6, 7, 10, 14, 15, 20, 21, 22, 23, 24),
}

# Low and high ends, coordinate by coordinate, from each case.md.
HULLS = {
    "double_integrator": "0.000121283 0.000122801 9.04914e-07 2.44481e-06",
    "vanderpol A": "-0.273848 0.578148 -0.558147 0.700934",
    "vcas middle -19.5": "-290.187 -286.188",
    "small_rnn point 1": "0.0508939 2.1568 2.12408 3.37449",
    "quadrotor": "4.53299 4.66651 3.56388 3.70978 -3.01849 -2.88549 "
    "-1.68681 -1.51085 -1.95969 -1.86426 -10.102 -10.0671",
    "quadrotor with noise": "4.52731 4.66713 3.5616 3.71402 -3.02779 -2.88268 "
    "-1.68134 -1.51027 -1.96185 -1.8581 -10.1081 -10.0632",
    "spiral": "0.460095 0.652771 0.433638 0.530325",
    "pendulum A": "0.575779 0.692611 -0.541343 -0.447571",
    "pendulum B": "0.575779 0.704839 -0.552666 -0.447571",
    "pendulum C": "0.140631 0.179608 -0.183964 -0.14984",
    "acc": "229.047 250.04 22.8189 23.0163 -2.02883 -2.02837 "
    "155.258 158.106 27.6651 28.555 -0.705702 -0.294109",
    "tora": "-0.0771692 -0.0415366 -0.242343 -0.152193 0.522877 0.629094 -0.217092 -0.120807",
    "unicycle": "0.486682 0.489558 -0.133539 -0.131747 -0.0244513 -0.0233439 -0.254831 -0.253617",
}

# The case, its options, the step, the gap asked for, and the aim: excess width and seconds.
ENCLOSURES = {
    "double_integrator": ("double_integrator", {}, 20, "1e-16", (1e-9, 0.3)),
    "vanderpol A": ("vanderpol", {}, 30, "0.01", None),
    "vcas middle -19.5": ("vcas", {}, 10, "0.001", None),
    "small_rnn point 1": ("small_rnn", {}, 20, "0.01", None),
    "quadrotor": ("quadrotor", {}, 12, "0.0008", (0.05, 30)),
    "quadrotor with noise": ("quadrotor", {"noise": True}, 12, "0.001", (0.05, 30)),
    "spiral": ("spiral", {}, 100, "0.002", (0.05, 30)),
    "pendulum A": ("pendulum", {"substeps": 10}, 20, "0.002", None),
    "pendulum B": ("pendulum", {"instance": "B", "substeps": 10}, 20, "0.002", None),
    "pendulum C": ("pendulum", {"instance": "C"}, 25, "0.001", None),
    "acc": ("acc", {"substeps": 10}, 50, "0.5", None),
    "tora": ("tora", {}, 20, "0.02", None),
    "unicycle": ("unicycle", {"substeps": 10}, 50, "0.01", None),
}

# The case, its options, the verdict of its case.md, and the aim in seconds.
VERDICTS = {
    "double_integrator for ever": ("double_integrator", {}, "unsat", 10),
    "vanderpol A for ever": ("vanderpol", {}, "unsat", 120),
    "vanderpol B": ("vanderpol", {"question": "B"}, "sat", 120),
    **{
        f"vcas {choice} {v}": ("vcas", {"choice": choice, "v": v}, verdict, 0.1)
        for (choice, v), verdict in VCAS_VERDICTS.items()
    },
    "pendulum A": ("pendulum", {"substeps": 10}, "unsat", 60),
    "pendulum A, one Euler step": ("pendulum", {"method": "euler"}, "sat", 60),
    "pendulum B": ("pendulum", {"instance": "B", "substeps": 10}, "sat", 60),
    "pendulum C": ("pendulum", {"instance": "C"}, "unsat", 60),
    "acc": ("acc", {"substeps": 10}, "unsat", 60),
    "tora": ("tora", {}, "unsat", 60),
    "unicycle": ("unicycle", {"substeps": 10}, "unsat", 60),
}


def load(text, folder):
    """Save a system file in `folder` and read it."""
    from narrownet.api.system import load_system

    path = folder / "system.toml"
    path.write_text(text, encoding="utf-8")
    return load_system(path)


def double_integrator(data, within='"forever"'):
    return f"""
[state]
x1 = [2.5, 3]
x2 = [-0.25, 0.25]
[networks]
controller = '{data}/control/double_integrator/controller.onnx'
[define]
u = "clip(controller(x1, x2)[0], -1, 1)"
[next]
x1 = "x1 + x2 + 0.5*u"
x2 = "x2 + u"
[property]
unsafe = "x1 < -0.5 or x1 > 3.5"
within = {within}
"""


def vanderpol(data, question="A"):
    radius = {"A": 1, "B": 1.5}[question]
    return f"""
[state]
x = {{radius = {radius}, size = 2}}
[networks]
step = '{data}/control/vanderpol_learned_map/step.onnx'
[next]
x = "step(x)"
[property]
unsafe = "abs(x[0]) > 2.5 or abs(x[1]) > 3"
within = "forever"
"""


def vcas(data, choice="middle", v="-19.5"):
    paths = [f"{data}/control/vcas/VertCAS_noResp_pra0{i}_v9_20HU_200.onnx" for i in range(1, 10)]
    level, down, up = {
        "middle": ("0", "-7*g/24", "7*g/24"),
        "worst": ("-g/8", "-g/3", "g/4"),
    }[choice]
    return f"""
[state]
h = [-133, -129]
v = {v}
tau = 25
adv = 1
[networks]
scores = {paths!r}
[define]
g = 32.2
advice = "argmax(scores[adv - 1](h/16000, v/5000, (tau - 20)/40)) + 1"
fast = "2500/60"
complies = "[false, v <= 0, v >= 0, v <= -25, v >= 25, v <= -25, v >= 25, v <= -fast, v >= fast]"
response = "[{level}, {down}, {up}, {down}, {up}, -g/3, g/3, -g/3, g/3]"
a = "0 if advice == adv and complies[advice - 1] else response[advice - 1]"
[next]
h = "h - v - a/2"
v = "v + a"
tau = "tau - 1"
adv = "advice"
[property]
unsafe = "abs(h) <= 100"
from = 1
within = 10
"""


def rnn_point(data, point):
    """The 40 inputs of a published point, counted from 1, as text."""
    with open(data / "control/small_rnn/points.csv", encoding="utf-8") as stream:
        return [row for row in csv.reader(stream) if row][-25:][point - 1]


def rnn_class(data, point, steps):
    """The top class, from 0, after `steps` copies of the point."""
    from narrownet.api.files import load_network

    cell, readout = (
        load_network(data / f"control/small_rnn/{n}.onnx") for n in ("cell", "readout")
    )
    x, h = rnn_point(data, point), (0, 0)
    for _ in range(steps):
        h = cell((*h, *x))
    scores = readout(h)
    return scores.index(max(scores))


def small_rnn(data, point=1, steps=20):
    return f"""
[state]
h = {{center = [0, 0]}}
[networks]
cell = '{data}/control/small_rnn/cell.onnx'
readout = '{data}/control/small_rnn/readout.onnx'
[inputs]
x = {{center = [{", ".join(rnn_point(data, point))}], radius = 0.01}}
[next]
h = "cell(h, x)"
[property]
unsafe = "argmax(readout(h)) != {rnn_class(data, point, steps)}"
steps = {steps}
"""


def quadrotor(data, noise=False):
    inputs = "[inputs]\nv = {radius = 0.001, size = 6}\nw = {radius = 0.005, size = 6}"
    return f"""
[state]
x = [[4.65, 4.75], [4.65, 4.75], [2.95, 3.05], [0.94, 0.96], [-0.01, 0.01], [-0.01, 0.01]]
[networks]
controller = '{data}/control/quadrotor_6d/controller.onnx'
{inputs if noise else ""}
[define]
g = 9.8
u = "clip(controller(x{" + v" * noise}), [-pi/3, -pi/3, 0], [pi/3, pi/3, 2*g])"
[flow]
x = "[x[3], x[4], x[5], g*u[0], -g*u[1], u[2] - g]{" + w" * noise}"
[solver]
method = "euler"
period = 0.1
[property]
steps = 12
"""


def spiral(data, radius=0.1, method="rk4", period=0.1, steps=100):
    return f"""
[state]
x = {{center = [2, 0], radius = {radius}}}
[networks]
field = '{data}/control/spiral_neural_ode/vector_field.onnx'
[flow]
x = "field(x)"
[solver]
method = "{method}"
period = {period}
[property]
steps = {steps}
"""


def pendulum(data, instance="A", method=None, substeps=1):
    overt = instance == "C"
    window = 'unsafe = "not 0 <= x1 <= 1"\nfrom = 10\nwithin = 20'
    floor = 'unsafe = "x1 <= -0.2617"\nwithin = 25'
    return f"""
[state]
x1 = [1, {1.175 if instance == "A" else 1.2}]
x2 = [0, 0.2]
[networks]
controller = '{data}/control/single_pendulum/controller_single_pendulum.onnx'
[define]
u = "controller(x1, x2)[0]"
[flow]
x1 = "x2"
x2 = "2*sin(x1) + 8*u"
[solver]
method = "{method or ("euler" if overt else "rk4")}"
period = {0.1 if overt else 0.05}
substeps = {substeps}
[property]
{floor if overt else window}
"""


def acc(data, substeps=1):
    return f"""
[state]
x1 = [90, 110]
x2 = [32, 32.2]
x3 = 0
x4 = [10, 11]
x5 = [30, 30.2]
x6 = 0
[networks]
controller = '{data}/control/acc/controller_5_20.onnx'
[define]
mu = 0.0001
a_lead = -2
u = "controller(30, 1.4, x5, x1 - x4, x2 - x5)[0]"
[flow]
x1 = "x2"
x2 = "x3"
x3 = "-2*x3 + 2*a_lead - mu*x2^2"
x4 = "x5"
x5 = "x6"
x6 = "-2*x6 + 2*u - mu*x5^2"
[solver]
method = "rk4"
period = 0.1
substeps = {substeps}
[property]
unsafe = "x1 - x4 < 10 + 1.4*x5"
within = 50
"""


def tora(data, method="rk4", substeps=10):
    return f"""
[state]
x1 = [0.6, 0.7]
x2 = [-0.7, -0.6]
x3 = [-0.4, -0.3]
x4 = [0.5, 0.6]
[networks]
controller = '{data}/control/tora/controllerTora.onnx'
[define]
u = "controller(x1, x2, x3, x4)[0] - 10"
[flow]
x1 = "x2"
x2 = "-x1 + 0.1*sin(x3)"
x3 = "x4"
x4 = "u"
[solver]
method = "{method}"
period = 1
substeps = {substeps}
[property]
unsafe = "max(abs([x1, x2, x3, x4])) > 2"
within = 20
"""


def unicycle(data, noise=True, substeps=1):
    inputs = "[inputs]\nw = [-1e-4, 1e-4]"
    return f"""
[state]
x1 = [9.5, 9.55]
x2 = [-4.5, -4.45]
x3 = [2.1, 2.11]
x4 = [1.5, 1.51]
[networks]
controller = '{data}/control/unicycle/controllerB.onnx'
{inputs if noise else ""}
[define]
u = "controller(x1, x2, x3, x4) - 20"
[flow]
x1 = "x4*cos(x3)"
x2 = "x4*sin(x3)"
x3 = "u[1]"
x4 = "u[0]{" + w" * noise}"
[solver]
method = "rk4"
period = 0.2
substeps = {substeps}
[property]
unsafe = "not all(abs([x1, x2, x3, x4]) <= [0.6, 0.2, 0.06, 0.3])"
steps = 50
"""
