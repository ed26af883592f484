"""Powers in a form that keeps their digits: x³ stands as (x − a)(x − b)(x − c).

The nodes a, b, c are the mean and then Leja points of the data, which keeps the columns far from
parallel however x is spread. Raw powers are the same products with all nodes at zero.
"""

import numpy as np

from priorfit.core.arrays import Floats


def choose_nodes(candidates: Floats, weights: Floats, mean: float, count: int) -> Floats:
    """Each further node is the value where the weighted product so far is largest."""
    nodes, product = [mean], np.sqrt(weights)
    while len(nodes) < count:
        product *= np.abs(candidates - nodes[-1])
        product /= product.max() or 1
        nodes.append(candidates[product.argmax()])
    return np.array(nodes)


def power(values: Floats, nodes: Floats) -> Floats:
    product: Floats = values - nodes[0]
    for node in nodes[1:]:
        product *= values - node
    return product


def conversion(source: Floats, target: Floats) -> Floats:
    """By variable, column k spells power k on the `target` nodes in powers on the `source`."""
    variables, degree = source.shape
    found = np.zeros((variables, degree + 1, degree + 1), source.dtype)
    found[:, 0, 0] = 1
    for at in range(degree):
        found[:, 1:, at + 1] = found[:, :-1, at]
        found[:, :-1, at + 1] += (source - target[:, at, None]) * found[:, :-1, at]
    return found
