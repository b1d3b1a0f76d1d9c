"""How much arithmetic a function does."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def count_operations(function: Callable[..., Any], *arguments: Any) -> float:
    """Those of matrix products and convolutions. XLA's own count takes every loop to run once."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return _count(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _count(jaxpr: Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name == "dot_general":
            shape = equation.invars[0].aval.shape
            total += 2 * equation.outvars[0].aval.size * math.prod(shape[a] for a in options["dimension_numbers"][0][0])
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            total += 2 * equation.outvars[0].aval.size * kernel.size / kernel.shape[options["dimension_numbers"][1][0]]
        total += options.get("length", 1) * sum(map(_count, jaxprs_in_params(options)))
    return total
