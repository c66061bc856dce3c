"""CPU kernels that list, for each tile of the picture, the splats that reach it, nearest first."""

import numpy as np

from nerfstudio_onthego.splats.lanes import inlined, kernel
from nerfstudio_onthego.splats.projection import DEPTH, REACH_X, REACH_Y, X, Y

TILE = 32
"""Pixels on a side: few splats straddle tiles this large, and their pixels still fit the first-level cache."""
_DIGIT = 11


@inlined
def tile_count(pixels: int) -> int:
    return (pixels + TILE - 1) // TILE


@inlined
def _accumulate(counts: np.ndarray) -> None:
    for index in range(1, len(counts)):
        counts[index] += counts[index - 1]


@inlined
def _nearest_first(splats: np.ndarray) -> np.ndarray:
    """The drawn splats' rows, by a radix sort: positive floats order like their bits."""
    bits = splats.view(np.int32)
    keys, count = np.empty(len(splats), np.int64), 0
    for row in range(len(splats)):
        keys[count] = np.int64(bits[row, DEPTH]) << 32 | row
        count += splats[row, REACH_X] > 0
    keys, spare = keys[:count], np.empty(count, np.int64)
    for shift in range(32, 64, _DIGIT):
        starts = np.zeros((1 << _DIGIT) + 1, np.int64)
        for key in keys:
            starts[(key >> shift & (1 << _DIGIT) - 1) + 1] += 1
        _accumulate(starts)
        for key in keys:
            digit = key >> shift & (1 << _DIGIT) - 1
            spare[starts[digit]] = key
            starts[digit] += 1
        keys, spare = spare, keys
    for index in range(count):
        keys[index] &= 0xFFFFFFFF
    return keys


@inlined
def _span(centre: float, reach: float, tiles: int) -> tuple[int, int]:
    return int(max((centre - reach) / TILE, 0.0)), int(min((centre + reach) / TILE + 1, tiles))


@kernel
def list_by_tile(splats: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """`starts` and `rows`, where `rows[starts[t] : starts[t + 1]]` are the splats of tile t. Tiles go row by row."""
    across, down = tile_count(width), tile_count(height)
    order = _nearest_first(splats)
    boxes = np.empty((len(order), 4), np.int16)
    for index, row in enumerate(order):  # Apart from the branches below, so that cache misses overlap.
        boxes[index, 0], boxes[index, 1] = _span(splats[row, X], splats[row, REACH_X], across)
        boxes[index, 2], boxes[index, 3] = _span(splats[row, Y], splats[row, REACH_Y], down)
    starts = np.zeros(across * down + 2, np.int64)
    for index in range(len(order)):
        for y in range(boxes[index, 2], boxes[index, 3]):
            for x in range(boxes[index, 0], boxes[index, 1]):
                starts[y * across + x + 2] += 1
    _accumulate(starts)
    rows = np.empty(starts[-1], np.int32)
    for index, row in enumerate(order):
        for y in range(boxes[index, 2], boxes[index, 3]):
            for x in range(boxes[index, 0], boxes[index, 1]):
                rows[starts[y * across + x + 1]] = row
                starts[y * across + x + 1] += 1
    return starts[:-1], rows
