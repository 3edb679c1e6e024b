"""The sizes of the Pallas kernels' programs, as measured on an H100."""

from typing import NamedTuple


class Block(NamedTuple):
    """The work of one program in a Pallas kernel.

    It has ``queries`` and one of ``shares`` of the sources, which it takes ``sources`` at a time.
    """

    queries: int
    sources: int
    shares: int


def register_block(queries: int, sources: int, inputs: int, outputs: int, itemsize: int) -> Block:
    """The block for a formula with this many numbers from each query, and this many results."""
    registers = (2 * inputs + 6 * outputs) * itemsize // 4  # For every 64 queries.
    rows = 256 if registers <= 24 else 128 if registers <= 72 else 64
    shares = _shares(queries // rows, sources // 1024, least=-(-8 // outputs))
    return Block(rows, 1024, shares)


def tensor_block(queries: int, sources: int, depth: int) -> Block:
    """The block for products of rows of this length. Shared memory limits the longest."""
    rows, columns = (64, 128) if depth <= 64 else (128, 64)
    steps = sources // columns
    return Block(rows, columns, _shares(queries // rows, steps, least=max(2, steps // 1024)))


def _shares(blocks: int, chunks: int, least: int) -> int:
    """Into how many parts to split the sources, so that programs far outnumber processors."""
    return max(1, min(chunks, max(least, 2**14 // (blocks + 1))))
