"""The distance to the k-th neighbour, with the building of any index included."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender


def points(n, m, dim, k, kind):
    random = np.random.default_rng(0)
    both = random.normal(size=(n + m, dim))
    if kind == "clustered":
        both = both * 1e-3 + 100 * random.normal(size=(50, dim))[random.integers(50, size=n + m)]
    if kind == "tied":
        both = (5 * both).round()
        both[n::2] += 0.25
    return both[:n], both[n:], k


def ours(data, queries, k):
    import jaxdens as jd

    return lambda: jd.KNNDensity(data, k).kth_distance(queries)


def ours_without_scipy(data, queries, k):
    """The path that an accelerator takes, with the CPU's sizes."""
    from jaxdens.boundary import calls
    from jaxdens.engine import plans

    calls.platform = partial(plans.CPU._replace, host=False)
    return ours(data, queries, k)


def ours_jitted(data, queries, k):
    import jax

    from jaxdens.engine import kth_distance

    jax.config.update("jax_enable_x64", True)
    return partial(kth_distance, *jax.device_put((queries, data)), k)


def tree(data, queries, k):
    from scipy.spatial import cKDTree

    return lambda: cKDTree(data).query(queries, [k], workers=-1)[0][:, 0]


def brute(data, queries, k):
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=k, algorithm="brute")
    return lambda: search.fit(data).kneighbors(queries)[0][:, -1]


def flat_index(data, queries, k):
    import faiss

    return lambda: faiss.knn(np.float32(queries), np.float32(data), k)[0][:, -1] ** 0.5


def _case(n, m, dim, k=16, kind="normal", pure=False):
    contenders = [Contender("jaxdens", ours, ("jaxdens",))]
    if pure:
        contenders.append(Contender("jaxdens, no tree", ours_without_scipy, ("jaxdens",)))
    if dim == 1 or (dim >= 8 and kind == "normal"):
        contenders.append(Contender("jaxdens, jit", ours_jitted, ("jaxdens",)))
    if dim <= 8:
        contenders.append(Contender("cKDTree", tree, ("scipy.spatial",)))
    if dim >= 8:  # Their matrix products lose digits, and all of them in tight clusters.
        contenders.append(Contender("scikit-learn", brute, ("sklearn.neighbors",), 1e-3))
        contenders.append(Contender("faiss", flat_index, ("faiss",), np.inf))
    label = f"neighbours, {kind}, d={dim}, {n}x{m}, k={k}"
    return Case(label, partial(points, n, m, dim, k, kind), tuple(contenders), tolerance=1e-12)


CASES = [
    *(_case(10**6, 10**6, dim, pure=dim > 1) for dim in (1, 2, 3)),
    _case(10**5, 5000, 32),
    _case(5000, 10**5, 32),
    _case(10**5, 10**4, 8),
    _case(37_123, 4001, 100, k=5),
    _case(10**5, 10**5, 2, k=316),
    _case(10**6, 10**6, 2, kind="clustered"),
    _case(10**5, 5000, 32, kind="clustered"),
    _case(200_000, 200_000, 2, kind="tied"),
    _case(100, 100, 2, k=10),
]
