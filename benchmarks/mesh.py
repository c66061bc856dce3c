"""The error of `onthego export --mesh` for runs on the demo's courtyard, whose shape is known. Prints JSON."""

import json
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial import KDTree

from nerfstudio_onthego import api
from nerfstudio_onthego.demo.scene import Box, cast, courtyard

SUBJECT = 2.0
"""Metres from the middle, along x and y: the objects and the floor round them."""
FOUND = 0.1


def distances_to_courtyard(points: np.ndarray) -> np.ndarray:
    """Exact for boxes and spheres, and to first order for the one ellipsoid."""
    signed = []
    for shape in courtyard():
        local = points - shape.centre
        if isinstance(shape, Box):
            beyond = np.abs(local) - shape.radii
            signed.append(np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(1).clip(max=0))
        else:
            radius, slope = (np.linalg.norm(local / np.power(shape.radii, power), axis=1) for power in (1, 2))
            signed.append(radius * (radius - 1) / slope)
    return np.abs(np.min(signed, axis=0))


def seen_points(camera: api.Camera) -> np.ndarray:
    directions = camera.directions(camera.lens.pixel_centres()[::4, ::4]).reshape(-1, 3)
    depths = cast(courtyard(), camera.centre, directions)[0]
    return camera.centre + directions[depths < np.inf] * depths[depths < np.inf, None]


def main(configs: tuple[Path, ...], /) -> None:
    for config in configs:
        run = api.load(config)
        vertices, seen = run.mesh().vertices, np.concatenate([seen_points(run.camera(n)) for n in run.train_photos])
        errors = 100 * distances_to_courtyard(vertices)
        found = KDTree(vertices).query(seen, distance_upper_bound=FOUND)[0] < FOUND
        for region, reach in ("subject", SUBJECT), ("all", np.inf):
            own, wanted = (np.abs(points[:, :2]).max(1) < reach for points in (vertices, seen))
            figures = {
                "median_cm": np.median(errors[own]),
                "mean_cm": errors[own].mean(),
                "found": found[wanted].mean(),
            }
            rounded = {name: round(float(value), 3) for name, value in figures.items()}
            print(json.dumps({"run": str(config.parent), "region": region} | rounded), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
