"""The cases of derivatives.cpp on torch.func, or compiled by JAX, whose time to compile is not counted.

Usage: derivatives.py torch|jax THREADS SECONDS SCALE f32|f64 [NAME...]
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

peer, threads, budget, scale, dtype, *wanted = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])

# Imported only now, since they count the processors as they load.
numpy = import_module("numpy")
library = import_module(peer)
xp = import_module("jax.numpy" if peer == "jax" else "torch")
transforms = import_module("jax" if peer == "jax" else "torch.func")
grad, hessian, jacfwd, jacrev, jvp, vmap = attrgetter("grad", "hessian", "jacfwd", "jacrev", "jvp", "vmap")(transforms)
softplus = import_module("jax.nn" if peer == "jax" else "torch.nn.functional").softplus

if peer == "jax":
    library.config.update("jax_enable_x64", dtype == "f64")
    library.config.update("jax_cpu_enable_async_dispatch", False)
else:
    library.set_num_threads(int(threads))

Array = Any
Case = tuple[Callable[..., Array], tuple[Array, ...]]

state = 1


def n(usual: int) -> int:
    return max(2, math.floor(usual * float(scale) + 0.5))


def data(*sizes: int, bound: float = 1.0) -> Array:
    """The numbers of harness.hpp."""
    global state
    values = []
    for _ in range(math.prod(sizes)):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        values.append(bound * (2 * (state >> 40) / 2**24 - 1))
    return xp.asarray(numpy.array(values, "f4").reshape(sizes).astype("f8" if dtype == "f64" else "f4"))


def weights(inputs: int, width: int, outputs: int) -> tuple[Array, Array, Array]:
    return data(width, inputs, bound=0.3), data(width, width, bound=0.15), data(outputs, width, bound=0.3)


def net(a: Array, b: Array, c: Array, x: Array) -> Array:
    return xp.tanh(xp.tanh(x @ a.T) @ b.T) @ c.T


# Each case gives a function and its arguments. All data is an argument, so that no compiler folds it.
def jacobian_square() -> Case:
    return jacrev(net, 3), (*weights(n(64), n(128), n(64)), data(n(64)))


def jacobian_tall() -> Case:
    return jacfwd(lambda t, p: p[0] * xp.exp(p[1] * t) + p[2] * xp.sin(p[3] * t + p[4]) + p[5], 1), (
        data(n(2000)),
        data(6),
    )


def jacobian_stencil() -> Case:
    def steps(u: Array) -> Array:
        for _ in range(4):
            u = u + 0.1 * (xp.roll(u, 1, 0) + xp.roll(u, -1, 0) - 2 * u + u * (1 - u * u))
        return u

    return jacrev(steps), (data(n(200)),)


def hessian_logistic() -> Case:
    return hessian(lambda x, w: softplus(x @ w).sum(), 1), (data(n(300), n(100)), data(n(100), bound=0.2))


def jvp_batch() -> Case:
    def tangent(a: Array, b: Array, c: Array, x: Array, way: Array) -> Array:
        return jvp(lambda x: net(a, b, c, x), (x,), (way,))[1]

    return tangent, (*weights(n(64), n(128), n(64)), data(n(128), n(64)), data(n(128), n(64)))


def hvp_weights() -> Case:
    def product(a: Array, b: Array, c: Array, x: Array, way: Array) -> Array:
        return jvp(grad(lambda b: (net(a, b, c, x) ** 2).sum()), (b,), (way,))[1]

    return product, (*weights(n(32), n(128), 10), data(n(64), n(32)), data(n(128), n(128)))


def laplacian() -> Case:
    def at_point(a: Array, b: Array, c: Array, x: Array) -> Array:
        return xp.diagonal(hessian(lambda x: net(a, b, c, x).sum())(x)).sum()

    return vmap(at_point, (None, None, None, 0)), (*weights(6, n(32), 1), data(n(128), 6))


def per_sample() -> Case:
    slope = grad(lambda a, b, c, x, y: ((net(a, b, c, x) - y) ** 2).sum(), 1)
    return vmap(slope, (None, None, None, 0, 0)), (*weights(n(32), n(64), 10), data(n(128), n(32)), data(n(128), 10))


def ensemble() -> Case:
    a, _, c = weights(8, 16, 1)
    slope = grad(lambda a, b, c, x: (net(a, b, c, x) ** 2).sum(), 1)
    return vmap(slope, (None, 0, None, None)), (a, data(n(128), 16, 16, bound=0.3), c, data(16, 8))


cases = [jacobian_square, jacobian_tall, jacobian_stencil, hessian_logistic, jvp_batch, hvp_weights]
for case in [*cases, laplacian, per_sample, ensemble]:
    if wanted and case.__name__ not in wanted:
        continue
    state = 1
    function, arguments = case()
    function = library.jit(function) if peer == "jax" else function
    checksum = numpy.abs(numpy.asarray(function(*arguments)).astype("f8")).sum()
    seconds: list[float] = []
    while sum(seconds) < float(budget) or len(seconds) < 3:
        start = time.perf_counter()
        result = function(*arguments)
        if peer == "jax":
            result.block_until_ready()
        seconds.append(time.perf_counter() - start)
    print(case.__name__, f"{statistics.median(seconds) * 1e6:.2f}", f"{checksum:.8g}", flush=True)
