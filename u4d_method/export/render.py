"""Pictures of one frame's meshes, by ray casting."""

import colorsys

import numpy as np

from u4d_method.export.reconstruction import Surface
from u4d_method.surface.mesh import RayCaster


def palette(index: int) -> tuple[float, float, float]:
    """Bright colours whose hues are far apart for neighbouring indices."""
    return colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.7, 1.0)


class Renderer:
    def __init__(self, surfaces: list[Surface], classes: list[str]) -> None:
        self.surfaces, self.classes = surfaces, classes
        self.caster = RayCaster((surface.mesh for surface in surfaces), threads=0)
        self.attributes = [np.hstack([surface.colours / 255, surface.mesh.normals()]) for surface in surfaces]

    def __call__(self, origins: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        """[rays, channels] by name. Where a ray misses, `distance` is infinite and the rest is zero."""
        hits, count = self.caster.cast(origins, directions), len(directions)
        colour, normal, instance, category = (np.zeros((count, 3), np.float32) for _ in range(4))
        for index, (surface, attributes) in enumerate(zip(self.surfaces, self.attributes, strict=True)):
            on = np.flatnonzero(hits["geometry_ids"] == index)
            uv, corners = hits["primitive_uvs"][on], surface.mesh.faces[hits["primitive_ids"][on]]
            blend = np.einsum("nk,nkc->nc", np.column_stack([1 - uv.sum(1), uv]), attributes[corners])
            colour[on] = blend[:, :3].clip(0, 1)
            normal[on] = blend[:, 3:] / (np.linalg.norm(blend[:, 3:], axis=-1, keepdims=True) + 1e-9)
            instance[on], category[on] = palette(surface.id), palette(self.classes.index(surface.category))
        distance = hits["t_hit"][:, None]
        return {"rgb": colour, "normal": normal, "instance": instance, "class": category, "distance": distance}
