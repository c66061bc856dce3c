"""CPU kernels that blend splats into pixels front to back, and back for gradients.

Within a tile, a splat is drawn in strips eight pixels wide that start at its own left edge and cover only the rows
that its ellipse reaches there. Both passes go front to back, so the backward pass needs nothing but the picture. No
two threads add to the same number, which makes results independent of the thread count.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from nerfstudio_onthego.splats.gaussians import MIN_TRANSMITTANCE
from nerfstudio_onthego.splats.lanes import (
    WIDTH,
    Lanes,
    absolute,
    count_from,
    exp2,
    full,
    inlined,
    kernel,
    load,
    parallel_kernel,
    store,
    total,
    where,
)
from nerfstudio_onthego.splats.projection import (
    BLUE,
    COLUMNS,
    DEPTH,
    FALL_X,
    FALL_Y,
    GREEN,
    LEVEL,
    MIN_LEVEL,
    PULL_X,
    PULL_Y,
    REACH_X,
    REACH_Y,
    RED,
    SLOPE,
    X,
    Y,
)
from nerfstudio_onthego.splats.tiles import TILE, tile_count

# A tile's canvas has six planes for each row of pixels, each with room for a strip to overhang. The first four hold
# colour and depth, or their gradients. _AHEAD, in the backward pass, is what the splats still to come add to the loss.
_PITCH = TILE + WIDTH
_RED, _GREEN, _BLUE, _DEPTH, _LIGHT, _AHEAD, _ROW = range(0, 7 * _PITCH, _PITCH)
_LN_2 = math.log(2)
_BATCH = 64


class _Tile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class _Splat(NamedTuple):
    """In a tile's coordinates, where pixel centres are whole numbers."""

    x: float
    y: float
    fall_x: float
    fall_y: float
    slope: float
    level: float
    lowest_at: float
    """The dx at which the ellipse reaches farthest down."""
    first: int
    stop: int
    """The columns that it reaches."""


@inlined
def _tile(index: int, width: int, height: int) -> _Tile:
    left, top = index % tile_count(width) * TILE, index // tile_count(width) * TILE
    return _Tile(left, top, min(TILE, width - left), min(TILE, height - top))


@inlined
def _first_pixel(edge: float, size: int) -> int:
    return int(min(max(edge + np.float32(1), np.float32(0)), np.float32(size)))


@inlined
def _fetch(splats: np.ndarray, rows: np.ndarray, start: int, stop: int, batch: np.ndarray) -> None:
    """Copy splats ahead of their use, in a loop without branches where the cache misses overlap."""
    for index in range(start, stop):
        source, target = rows[index] * COLUMNS, (index - start) * COLUMNS
        store(batch, target, load(splats, source))
        store(batch, target + COLUMNS - WIDTH, load(splats, source + COLUMNS - WIDTH))


@inlined
def _place(batch: np.ndarray, row: int, tile: _Tile) -> _Splat:
    x, y = batch[row, X] - np.float32(tile.left + 0.5), batch[row, Y] - np.float32(tile.top + 0.5)
    reach, slope = batch[row, REACH_X], batch[row, SLOPE]
    first, stop = _first_pixel(x - reach, tile.width), _first_pixel(x + reach, tile.width)
    lowest_at = slope * reach * reach / batch[row, REACH_Y]
    return _Splat(x, y, batch[row, FALL_X], batch[row, FALL_Y], slope, batch[row, LEVEL], lowest_at, first, stop)


@inlined
def _edge(splat: _Splat, column: int, side: float) -> float:
    """How far down (side 1) or up (side −1) the ellipse goes in the strip that starts at `column`."""
    left = np.float32(column) - splat.x
    dx: Any = min(max(side * splat.lowest_at, left), left + np.float32(WIDTH - 1))
    room = max(splat.level - np.float32(MIN_LEVEL) - splat.fall_x * dx * dx, np.float32(0))
    return splat.y + splat.slope * dx + side * np.sqrt(room / splat.fall_y)


@inlined
def _strip(splat: _Splat, column: int, tile: _Tile) -> tuple[int, int, Lanes, Lanes, Lanes]:
    """The strip's range in the canvas, its dx, its first row's sheared dy, and the highest level in each column."""
    top = _first_pixel(_edge(splat, column, np.float32(-1)), tile.height)
    bottom = _first_pixel(_edge(splat, column, np.float32(1)), tile.height)
    dx = count_from(column) - splat.x
    dy = full(top) - splat.y - splat.slope * dx
    return top * _ROW + column, bottom * _ROW + column, dx, dy, splat.level - splat.fall_x * dx * dx


@inlined
def _alpha(level: Lanes, light: Lanes) -> Lanes:
    return where((level > MIN_LEVEL) & (light > MIN_TRANSMITTANCE), exp2(level), 0)


@inlined
def _draw(batch: np.ndarray, row: int, tile: _Tile, canvas: np.ndarray) -> None:
    splat = _place(batch, row, tile)
    red, green, blue, depth = batch[row, RED], batch[row, GREEN], batch[row, BLUE], batch[row, DEPTH]
    column = splat.first
    while column < splat.stop:
        at, end, _, dy, ridge = _strip(splat, column, tile)
        while at < end:
            light = load(canvas, at + _LIGHT)
            weight = light * _alpha(ridge - splat.fall_y * dy * dy, light)
            store(canvas, at + _LIGHT, light - weight)
            store(canvas, at + _RED, load(canvas, at + _RED) + weight * red)
            store(canvas, at + _GREEN, load(canvas, at + _GREEN) + weight * green)
            store(canvas, at + _BLUE, load(canvas, at + _BLUE) + weight * blue)
            store(canvas, at + _DEPTH, load(canvas, at + _DEPTH) + weight * depth)
            at += _ROW
            dy += 1
        column += WIDTH


@inlined
def _differentiate(batch: np.ndarray, row: int, tile: _Tile, canvas: np.ndarray, parts: np.ndarray, part: int) -> None:
    splat = _place(batch, row, tile)
    red, green, blue, depth = batch[row, RED], batch[row, GREEN], batch[row, BLUE], batch[row, DEPTH]
    d_red = d_green = d_blue = d_depth = pull_x = pull_y = full(0)
    # Moments over the pixels of the gradient of ln(alpha).
    m = m_x = m_y = m_xx = m_xy = m_yy = full(0)
    shear = splat.slope * splat.fall_y
    column = splat.first
    while column < splat.stop:
        at, end, dx, dy, ridge = _strip(splat, column, tile)
        strip_m = strip_m_y = full(0)
        while at < end:
            light = load(canvas, at + _LIGHT)
            alpha = _alpha(ridge - splat.fall_y * dy * dy, light)
            weight = light * alpha
            by_red, by_green = load(canvas, at + _RED), load(canvas, at + _GREEN)
            by_blue, by_depth = load(canvas, at + _BLUE), load(canvas, at + _DEPTH)
            d_red += weight * by_red
            d_green += weight * by_green
            d_blue += weight * by_blue
            d_depth += weight * by_depth
            own = weight * (by_red * red + by_green * green + by_blue * blue + by_depth * depth)
            ahead = load(canvas, at + _AHEAD) - own
            store(canvas, at + _AHEAD, ahead)
            store(canvas, at + _LIGHT, light - weight)
            gradient = own - ahead * (alpha / (1 - alpha))
            moment = gradient * dy
            strip_m += gradient
            strip_m_y += moment
            m_yy += moment * dy
            pull_x += absolute(gradient * (splat.fall_x * dx) - shear * moment)
            pull_y += absolute(moment)
            at += _ROW
            dy += 1
        m += strip_m
        m_x += strip_m * dx
        m_xx += strip_m * dx * dx
        m_y += strip_m_y
        m_xy += strip_m_y * dx
        column += WIDTH
    parts[part, X] = total((m_x * splat.fall_x - m_y * shear) * (2 * _LN_2))
    parts[part, Y] = total(m_y * splat.fall_y * (2 * _LN_2))
    parts[part, FALL_X] = total(m_xx * -_LN_2)
    parts[part, FALL_Y] = total(m_yy * -_LN_2)
    parts[part, SLOPE] = total(m_xy * splat.fall_y * (2 * _LN_2))
    parts[part, LEVEL] = total(m * _LN_2)
    parts[part, RED], parts[part, GREEN], parts[part, BLUE] = total(d_red), total(d_green), total(d_blue)
    parts[part, DEPTH] = total(d_depth)
    parts[part, PULL_X] = total(pull_x * (2 * _LN_2))
    parts[part, PULL_Y] = total(pull_y * splat.fall_y * (2 * _LN_2))


@inlined
def _blank_canvas(tile: _Tile) -> np.ndarray:
    """No light reaches past the tile's edge, so the lanes that overhang it draw nothing."""
    canvas = np.zeros(TILE * _ROW, np.float32)
    for y in range(tile.height):
        for x in range(tile.width):
            canvas[y * _ROW + _LIGHT + x] = 1
    return canvas


@kernel
def _blend_tile(
    splats: np.ndarray, rows: np.ndarray, index: int, background: np.ndarray, picture: tuple[np.ndarray, ...]
) -> None:
    colour, depth, accumulation = picture
    tile = _tile(index, depth.shape[1], depth.shape[0])
    canvas, batch = _blank_canvas(tile), np.empty((_BATCH, COLUMNS), np.float32)
    for start in range(0, len(rows), _BATCH):
        stop = min(start + _BATCH, len(rows))
        _fetch(splats, rows, start, stop, batch)
        for row in range(stop - start):
            _draw(batch, row, tile, canvas)
    for y in range(tile.height):
        for x in range(tile.width):
            at, v, u = y * _ROW + x, tile.top + y, tile.left + x
            light = canvas[at + _LIGHT]
            for channel in range(3):
                colour[channel, v, u] = canvas[at + channel * _PITCH] + light * background[channel]
            depth[v, u], accumulation[v, u] = canvas[at + _DEPTH], 1 - light


@kernel
def _differentiate_tile(
    splats: np.ndarray,
    rows: np.ndarray,
    index: int,
    picture: tuple[np.ndarray, ...],
    d_picture: tuple[np.ndarray, ...],
    parts: np.ndarray,
) -> None:
    (colour, depth, accumulation), (d_colour, d_depth, d_accumulation) = picture, d_picture
    tile = _tile(index, depth.shape[1], depth.shape[0])
    canvas, batch = _blank_canvas(tile), np.empty((_BATCH, COLUMNS), np.float32)
    for y in range(tile.height):
        for x in range(tile.width):
            at, v, u = y * _ROW + x, tile.top + y, tile.left + x
            ahead = depth[v, u] * d_depth[v, u] + (accumulation[v, u] - np.float32(1)) * d_accumulation[v, u]
            for channel in range(3):
                canvas[at + channel * _PITCH] = d_colour[channel, v, u]
                ahead += colour[channel, v, u] * d_colour[channel, v, u]
            canvas[at + _DEPTH], canvas[at + _AHEAD] = d_depth[v, u], ahead
    for start in range(0, len(rows), _BATCH):
        stop = min(start + _BATCH, len(rows))
        _fetch(splats, rows, start, stop, batch)
        for row in range(stop - start):
            _differentiate(batch, row, tile, canvas, parts, start + row)


@parallel_kernel
def blend(
    splats: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    background: np.ndarray,
    picture: tuple[np.ndarray, ...],
    threads: int,
) -> None:
    """Fill the fields of a `Picture`. Threads take tiles in turn, since detail is never spread evenly."""
    for thread in prange(threads):
        for index in range(np.intp(thread), len(starts) - 1, threads):
            _blend_tile(splats, rows[starts[index] : starts[index + 1]], index, background, picture)


@parallel_kernel
def blend_backward(
    splats: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    picture: tuple[np.ndarray, ...],
    d_picture: tuple[np.ndarray, ...],
    d_splats: np.ndarray,
    threads: int,
) -> None:
    """Add to `d_splats`."""
    parts = np.empty((len(rows), COLUMNS), np.float32)
    for thread in prange(threads):
        for index in range(np.intp(thread), len(starts) - 1, threads):
            start, stop = starts[index], starts[index + 1]
            _differentiate_tile(splats, rows[start:stop], index, picture, d_picture, parts[start:stop])
    for part in range(len(rows)):
        source, target = part * COLUMNS, rows[part] * COLUMNS
        # Where the two halves overlap, they agree.
        head = load(d_splats, target) + load(parts, source)
        tail = load(d_splats, target + COLUMNS - WIDTH) + load(parts, source + COLUMNS - WIDTH)
        store(d_splats, target, head)
        store(d_splats, target + COLUMNS - WIDTH, tail)
