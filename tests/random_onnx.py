"""Seeded random ONNX graphs that mix data, constants, element types and ranks."""

import random

import numpy as np
from onnx import helper, numpy_helper

SHAPES = [(), (1,), (3,), (2, 1), (2, 3), (1, 1, 3), (1, 2, 3)]
FLOAT, WHOLE, BOOL = ["float32"], ["int32", "int64"], ["bool"]
NARROW = ["int8", "uint8"]
UNARY = {
    "Relu Tanh Sigmoid Softplus Softsign Elu Selu LeakyRelu HardSigmoid HardSwish Erf": FLOAT,
    "Floor Ceil Round Sqrt Log Exp Reciprocal Sin Cos Atan Asinh Cosh Mish Shrink": FLOAT,
    "Abs Sign Neg Identity": FLOAT + WHOLE,
    "Not": BOOL,
}
BINARY = {
    "Add Sub Mul": FLOAT * 3 + WHOLE + NARROW,
    "Div Max Min Mod": FLOAT + WHOLE,
    "Less LessOrEqual Greater GreaterOrEqual Equal": FLOAT + WHOLE,
    "And Or Xor": BOOL,
}
REDUCING = {
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1": FLOAT + WHOLE,
    "ReduceL2 ReduceSumSquare ReduceLogSumExp": FLOAT,
}


class RandomGraph:
    """`tensors` has the type and the shape of each name. All the shapes broadcast together."""

    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.tensors, self.nodes, self.stored = {"x": ("float32", (2, 3))}, [], []

    def constant(self, values, kind):
        name = f"c{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.asarray(values).astype(kind), name))
        self.tensors[name] = kind, np.shape(values)
        return name

    def fresh(self, kind, shape=None):
        shape = self.choose.choice(SHAPES) if shape is None else shape
        numbers = [-3, -2, -1, 1, 2, 3, 7, 100]
        numbers = {"bool": [0, 1], "float32": [*numbers[:-1], 0, 0.1, -0.7, 0.5]}.get(kind, numbers)
        return self.constant(
            np.reshape(self.choose.choices(numbers, k=int(np.prod(shape))), shape), kind
        )

    def operand(self, kind):
        """Late results are the likeliest."""
        names = [n for n, (k, _) in self.tensors.items() if k == kind and not n.startswith("c")]
        if not names or self.choose.random() < 0.3:
            if self.choose.random() < 0.5 and kind != "float32":
                return self.cast(self.operand("float32"), kind)
            return self.fresh(kind)
        return self.choose.choice(names[-3:] if self.choose.random() < 0.7 else names)

    def add(self, operator, inputs, kind=None, shape=None, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        if shape is None:
            shape = np.broadcast_shapes(*(self.tensors[i][1] for i in inputs if i))
        self.tensors[name] = kind or self.tensors[inputs[-1]][0], shape
        return name

    def cast(self, name, kind):
        if self.tensors[name][0] == "float32" and kind in WHOLE + NARROW:
            # A float past the ends of the type has no defined result.
            ends = [self.constant(end, "float32") for end in (0 if kind == "uint8" else -99, 99)]
            name = self.add("Clip", [name, *ends])
        return self.add("Cast", [name], kind, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def pick(self, table):
        rows = [(name, kinds) for names, kinds in table.items() for name in names.split()]
        operator, kinds = self.choose.choice(rows)
        return operator, self.choose.choice(kinds)

    def unary(self):
        operator, kind = self.pick(UNARY)
        self.add(operator, [self.operand(kind)])

    def binary(self):
        operator, kind = self.pick(BINARY)
        a, b = self.operand(kind), self.operand(kind)
        if operator in ("Div", "Mod") and kind != "float32":
            b = self.fresh(kind)
        attributes = (
            {"fmod": int(kind == "float32" or self.choose.random() < 0.5)}
            if operator == "Mod"
            else {}
        )
        compares = operator.startswith(("Less", "Greater", "Equal"))
        self.add(operator, [a, b], "bool" if compares else kind, **attributes)

    def choice(self):
        kind = self.choose.choice(FLOAT + WHOLE)
        match self.choose.randrange(4):
            case 0:
                self.add("Where", [self.operand(k) for k in ("bool", kind, kind)])
            case 1:
                self.add("Clip", [self.operand(kind), *(self.fresh(kind, ()) for _ in "ab")])
            case 2:
                exponents = self.choose.choice([2, 3, -1, 0.5, [1, 2, 0], [[[2]]], 1.5])
                self.add("Pow", [self.operand("float32"), self.constant(exponents, "float32")])
            case 3:
                kinds = FLOAT + WHOLE + NARROW + BOOL
                self.cast(self.operand(self.choose.choice(kinds)), self.choose.choice(kinds))

    def along_an_axis(self):
        operator, kind = self.pick(
            REDUCING
            | {"ArgMax ArgMin Softmax LogSoftmax LpNormalization CumSum Slice MatMul": FLOAT}
        )
        shape = self.tensors[x := self.operand(kind)][1]
        if not shape:
            return
        axis = self.choose.randrange(-len(shape), len(shape))
        reduced = tuple(1 if i == axis % len(shape) else n for i, n in enumerate(shape))
        if operator.startswith("Reduce"):
            self.add(operator, [x, self.constant([axis], "int64")], kind, reduced)
        elif operator.startswith("Arg"):
            last = self.choose.randrange(2)
            index = self.add(operator, [x], "int64", reduced, axis=axis, select_last_index=last)
            if self.choose.random() < 0.5:
                self.add("GatherElements", [x, index], kind, reduced, axis=axis)
        elif operator == "CumSum":
            self.add(operator, [x, self.constant(axis, "int64")], kind, shape)
        elif operator == "Slice":
            backwards = (self.constant([n], "int64") for n in (-1, -9, axis, -1))
            self.add(operator, [x, *backwards], kind, shape)
        elif operator == "MatMul":
            self.add(operator, [x, self.fresh(kind, (shape[-1], 3))], kind, (*shape[:-1], 3))
        else:
            self.add(operator, [x], axis=axis)


def random_model(seed):
    """Return a serialised model whose outputs are its last three results."""
    made = RandomGraph(seed)
    steps = [made.unary, made.binary, made.binary, made.choice, made.along_an_axis]
    while len(made.nodes) < 4 + seed % 9:
        made.choose.choice(steps)()
    ends = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(np.dtype(made.tensors[name][0])),
            made.tensors[name][1],
        )
        for name in ["x", *(node.output[0] for node in made.nodes[-3:])]
    ]
    graph = helper.make_graph(made.nodes, "random", ends[:1], ends[1:], made.stored)
    imports = [helper.make_opsetid("", 19)]
    return helper.make_model(graph, opset_imports=imports, ir_version=9).SerializeToString()
