"""Exact Gaussian sums at sizes that only an accelerator finishes, beside other GPU libraries.

Arrays start on the device, except in the NumPy contender's call.
"""

from functools import partial

import numpy as np

from benchmarks import exact_kde
from benchmarks.harness import Case, Contender

_BATCH = 4096  # Queries at a time, for the peer that may store every pair.


def bandwidth(data):
    n, dim = data.shape
    return n ** (-1 / (dim + 4))


def _log_scale(data):
    n, dim = data.shape
    return float(np.log(n) + dim * np.log(bandwidth(data) * (2 * np.pi) ** 0.5))


def standard(n, dim, dtype):
    return tuple(np.random.default_rng(dim).normal(size=(2, n, dim)).astype(dtype))


def _ours(data, x):
    import jaxdens as jd

    return jd.KDE(data, bandwidth(data)).logpdf(x)


def ours_numpy(data, x):
    return exact_kde.ours(data, x, "logpdf", bandwidth(data))


def with_torch(data, x, sums, gradient=None):
    import torch

    scale, offset = 0.5**0.5 / bandwidth(data), _log_scale(data)
    arrays = [torch.tensor(a, device="cuda") for a in (data, x)]
    if gradient is not None:
        arrays[gradient].requires_grad_()
    sums = sums()

    def call():
        logs = sums(*(a * scale for a in arrays)).log() - offset
        if gradient is None:
            return logs.cpu()
        return torch.autograd.grad(logs.sum(), arrays[gradient])[0].cpu()

    return call


def torch_compiled():
    import torch

    @torch.compile
    def some(data, x):
        if data.shape[1] > 8:
            return (2 * x @ data.T - (x * x).sum(1)[:, None] - (data * data).sum(1)).exp().sum(1)
        return (-sum((a[:, None] - b) ** 2 for a, b in zip(x.T, data.T, strict=True))).exp().sum(1)

    return lambda data, x: torch.cat([some(data, part) for part in x.split(_BATCH)])


def _keops():
    from pykeops.torch import LazyTensor

    def sums(data, x):
        return (-LazyTensor(x[:, None]).sqdist(LazyTensor(data[None]))).exp().sum(dim=1)[:, 0]

    return sums


def _case(n, dim, dtype="float32", gradient=None):
    jitted = partial(exact_kde.jitted, gradient=gradient)
    torch = partial(with_torch, gradient=gradient)
    contenders = [
        Contender("jaxdens, jit", partial(jitted, function=_ours), ("jaxdens",)),
        Contender("PyKeOps", partial(torch, sums=_keops), ("torch", "pykeops.torch")),
    ]
    if gradient is None:
        contenders.append(
            Contender("torch.compile", partial(torch, sums=torch_compiled), ("torch",))
        )
        contenders.append(Contender("jaxdens, NumPy", ours_numpy, ("jaxdens",)))
    name = f"accelerator, {'logpdf' if gradient is None else 'gradient'}, {dtype}, d={dim}, {n}x{n}"
    tolerance = 1e-10 if dtype == "float64" else 1e-3
    return Case(name, partial(standard, n, dim, dtype), tuple(contenders), tolerance, n * n)


CASES = [
    *(_case(2**19, dim) for dim in (1, 3, 16, 64)),
    _case(2**18, 3, "float64"),
    _case(2**18, 3, gradient=0),
]
