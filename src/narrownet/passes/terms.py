"""Turns what is not linear in a query into further outputs of its network."""

from dataclasses import replace

import numpy as np

from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.graph import Builder, Graph
from narrownet.model.query import Query, constraints_of


def append_terms(graph: Graph, query: Query) -> tuple[Graph, Query]:
    """Return a graph that also gives the terms that the formula reads, and a query without any."""
    first = query.inputs + query.outputs
    builder, start = Builder(graph.inputs), np.arange(graph.inputs)
    values = np.concatenate([start, builder.inline(graph, start), np.zeros(len(query.terms), int)])
    for activation, group in _levels(query):
        columns = zip(*(query.terms[i - first].arguments for i in group), strict=True)
        values[group] = builder.apply(activation, *(builder.forms(c, values) for c in columns))
    read = {i for constraint in constraints_of(query.formula) for i, _ in constraint.form.terms}
    kept = [i for i in range(len(values)) if i < first or i in read]
    forms = [Affine()] * len(values)
    for position, i in enumerate(kept):
        forms[i] = Affine.variable(position)
    linear = replace(query, terms=()).substitute(query.inputs, len(kept) - query.inputs, forms)
    return builder.whole_graph(values[kept[query.inputs :]]), linear


def _levels(query: Query) -> list[tuple[Activation, list[int]]]:
    """Group the terms' variables into nodes, each after those that it reads."""
    depths = [0] * (query.inputs + query.outputs)
    groups: dict[tuple[int, Activation], list[int]] = {}
    for activation, arguments in query.terms:
        depth = 1 + max((depths[i] for form in arguments for i, _ in form.terms), default=0)
        groups.setdefault((depth, activation), []).append(len(depths))
        depths.append(depth)
    return [(key[1], groups[key]) for key in sorted(groups, key=lambda key: key[0])]
