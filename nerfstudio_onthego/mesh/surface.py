"""From renders in the scene's frame to a mesh: match, fuse, contour, drop specks, smooth and paint."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from skimage.measure import marching_cubes

from nerfstudio_onthego.mesh.records import Mesh, Render
from nerfstudio_onthego.mesh.stereo import refine
from nerfstudio_onthego.mesh.volume import Grid, fuse

MAX_RENDERS = 64
_PIXELS_A_VOXEL = 1.5
_WITNESSES = 3
"""Renders that must have seen a place. Depth that fewer vouch for is mostly a guess."""
_SMALLEST_PIECE = 0.01
"""As a share of the largest."""
_SMOOTHING = (0.5, -0.53) * 5
"""Taubin's steps, which do not shrink."""
_SAME_DEPTH = 0.02


def build_mesh(renders: Sequence[Render]) -> Mesh | None:
    """From up to `MAX_RENDERS` pinhole renders. None if they agree on no surface."""
    points = np.concatenate([render.points(every=4) for render in renders])
    if not len(points):
        return None
    grid = Grid.around(points, _PIXELS_A_VOXEL / float(np.median([render.camera.lens.fx for render in renders])))
    renders, supports = refine(renders)
    distances, counts = fuse(renders, supports, grid)
    indices, faces = _contour(distances, counts >= _WITNESSES)
    if not len(faces):
        return None
    indices, faces = _without_specks(indices, faces)
    vertices = grid.points(_smoothed(indices, faces))
    return Mesh(vertices=vertices, faces=faces, colours=_paint(vertices, renders))


def _contour(distances: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zero level between known voxels: the border of what was seen is no surface."""
    distances[~known] = -1
    if distances.max() <= 0 or distances.min() >= 0:
        return np.empty((0, 3)), np.empty((0, 3), int)
    indices, faces, *_ = marching_cubes(distances, 0, mask=known)
    sound = known[*np.floor(indices).astype(int).T] & known[*np.ceil(indices).astype(int).T]
    return indices, faces[sound[faces].all(1)]


def _neighbours(faces: np.ndarray, count: int) -> sparse.csr_array:
    edges = sparse.csr_array(
        (np.ones(faces.size, np.float32), (faces.ravel(), np.roll(faces, 1, 1).ravel())), (count,) * 2
    )
    return edges + edges.T


def _without_specks(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pieces = sparse.csgraph.connected_components(_neighbours(faces, len(vertices)), directed=False)[1][faces[:, 0]]
    sizes = np.bincount(pieces)
    used, renumbered = np.unique(faces[sizes[pieces] >= _SMALLEST_PIECE * sizes.max()], return_inverse=True)
    return vertices[used], renumbered.reshape(-1, 3)


def _smoothed(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    neighbours = _neighbours(faces, len(vertices))
    degrees = neighbours.sum(1)[:, None]
    for step in _SMOOTHING:
        vertices = vertices + step * (neighbours @ vertices / degrees - vertices)
    return vertices


def _paint(vertices: np.ndarray, renders: Sequence[Render]) -> np.ndarray:
    """Each vertex takes the colours of the renders whose depth agrees with its own, and most from the nearest."""
    sums = np.tile(np.array([128, 128, 128, 1], np.float32) * 1e-20, (len(vertices), 1))
    for render in renders:
        inside, pixels, depths = render.locate(vertices)
        weights = (1 + (np.log(render.depth[pixels] / depths) / _SAME_DEPTH) ** 2) ** -2 / depths**2
        sums[inside] += weights[:, None] * np.c_[render.rgb[pixels], np.ones(len(inside))]
    return (sums[:, :3] / sums[:, 3:]).round().astype(np.uint8)
