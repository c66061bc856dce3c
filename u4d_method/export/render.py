"""Pictures of a take's meshes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.export.colours import TOP_SPEED, palette, pattern, rainbow
from u4d_method.export.instances import Instance, instances_of, spans
from u4d_method.export.reconstruction import Reconstruction, Surface
from u4d_method.priors.body import EARS, HIPS, LIMBS, SHOULDERS
from u4d_method.rig.projection import project
from u4d_method.surface.mesh import Mesh, RayCaster
from u4d_method.surface.raster import Hits, merge, rasterise

Colouring = Literal["texture", "instance", "class", "motion", "key_frames"]

BACKGROUND = 0.15
_AMBIENT = 0.35
_BONES = np.array(
    [*LIMBS, SHOULDERS, HIPS, EARS, *zip(SHOULDERS, HIPS, strict=True), *zip(SHOULDERS, EARS, strict=True)]
)


class Renderer:
    """Reads frames on demand and remembers the last few, so that its memory does not depend on the take's length."""

    def __init__(self, reconstruction: Reconstruction) -> None:
        self.reconstruction, self.instances = reconstruction, instances_of(reconstruction)
        self.classes = sorted({instance.category for instance in self.instances})
        self.surface = lru_cache(maxsize=4 * len(self.instances))(reconstruction.surface)
        self.at = lru_cache(maxsize=2)(self._at)
        self._anchors: dict[int, list[int]] = {}

    def _at(self, frame: int, hidden: frozenset[int] = frozenset()) -> "Tableau":
        return Tableau(self, frame, [one for one in self.instances if one.is_in(frame) and one.id not in hidden])

    def colours(self, instance: Instance, frame: int, by: Colouring) -> np.ndarray:
        """[vertices, 3] from 0 to 1."""
        surface = self.surface(instance.id, frame)
        if by == "texture":
            return surface.colours / np.float32(255)
        if by == "motion":
            return rainbow(self.speeds(instance, frame) / TOP_SPEED)
        if by == "key_frames":
            anchor = self.surface(instance.id, self.anchor(instance, frame))
            return pattern(anchor.mesh.vertices, np.array(self.reconstruction.scene["up"], np.float32))
        index = {"instance": instance.id, "class": self.classes.index(instance.category)}[by]
        return np.broadcast_to(np.array(palette(index), np.float32), surface.colours.shape)

    def speeds(self, instance: Instance, frame: int) -> np.ndarray:
        """Metres a second towards the next frame or, if that has other faces, from the one before."""
        mesh = self.surface(instance.id, frame).mesh
        for other in filter(instance.is_in, (frame + 1, frame - 1)):
            if np.array_equal((neighbour := self.surface(instance.id, other).mesh).faces, mesh.faces):
                steps = np.linalg.norm(neighbour.vertices - mesh.vertices, axis=-1)
                return steps * self.reconstruction.scene["frame_rate"]
        return np.zeros(len(mesh.vertices))

    def anchor(self, instance: Instance, frame: int) -> int:
        """The key frame that brought this frame's faces."""
        if instance.id not in self._anchors:
            self._anchors[instance.id] = self.new_faces(instance)
        anchors = self._anchors[instance.id]
        return anchors[bisect_right(anchors, frame) - 1]

    def new_faces(self, instance: Instance) -> list[int]:
        """The frames in which an instance has other faces than when it was last seen."""
        found, faces = [], np.zeros(0)
        for frame in sorted({*instance.key_frames, *(stay.start for stay in spans(instance.frames))}):
            faces, before = self.surface(instance.id, frame).mesh.faces, faces
            if not np.array_equal(faces, before):
                found.append(frame)
        return found


@dataclass(frozen=True, eq=False)
class Tableau:
    """The instances of one frame as one mesh."""

    renderer: Renderer
    frame: int
    instances: Sequence[Instance]

    @cached_property
    def surfaces(self) -> list[Surface]:
        return [self.renderer.surface(instance.id, self.frame) for instance in self.instances]

    @cached_property
    def mesh(self) -> Mesh:
        return merge([surface.mesh for surface in self.surfaces])

    @cached_property
    def normals(self) -> np.ndarray:
        return self.mesh.normals()

    @cached_property
    def ids(self) -> np.ndarray:
        """Of each vertex."""
        ids = np.array([surface.id for surface in self.surfaces], np.uint8)
        return ids.repeat([len(surface.colours) for surface in self.surfaces])

    @cached_property
    def _caster(self) -> RayCaster:
        return RayCaster([self.mesh] if self.instances else [], threads=0)

    def seen_by(self, camera: Camera) -> Hits:
        return rasterise(camera, self.mesh)

    def met_by(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        """For rays [..., 3] that no single lens describes."""
        found = self._caster.cast(origins.reshape(-1, 3), directions.reshape(-1, 3))
        rays = np.flatnonzero(np.isfinite(found["t_hit"]))
        corners = self.mesh.faces[found["primitive_ids"][rays]]
        return Hits(directions.shape[:-1], rays, corners, found["primitive_uvs"][rays])

    def labels(self, hits: Hits) -> np.ndarray:
        """A picture of ids, with 0 for the background."""
        return hits.picture(self.ids[hits.corners[:, 0]])

    def colours(self, by: Colouring) -> np.ndarray:
        parts = (self.renderer.colours(instance, self.frame, by) for instance in self.instances)
        return np.concatenate([np.zeros((0, 3), np.float32), *parts])

    def picture(self, hits: Hits, by: Colouring, eye: np.ndarray, background: float = BACKGROUND) -> np.ndarray:
        """RGB from 0 to 1. Colours other than the recorded ones are lit from `eye`, to show the shape."""
        colours = self.colours(by)
        if by != "texture":
            sight = self.mesh.vertices - eye
            facing = np.abs(np.einsum("ni,ni->n", sight, self.normals)) / (np.linalg.norm(sight, axis=-1) + 1e-9)
            colours = colours * (_AMBIENT + (1 - _AMBIENT) * facing[:, None])
        return hits.picture(hits.blend(colours).clip(0, 1), background)

    def draw_skeletons(self, picture: np.ndarray, camera: Camera) -> None:
        """Over a `picture` from 0 to 1, so that they show through the meshes."""
        width, reach = max(1, round(max(picture.shape) / 400)), 4 * max(picture.shape)
        for instance in self.instances:
            points = project(camera, instance.joints_at(self.frame))[0]
            known = (np.abs(points) < reach).all(-1)
            points = np.where(known[:, None], points, 0).astype(np.int32)
            if len(points) > 1:
                cv2.polylines(picture, list(points[_BONES[known[_BONES].all(-1)]]), False, (1, 1, 1), width)
            for x, y in points[known].tolist():
                cv2.circle(picture, (x, y), 2 * width, (1, 0.2, 0.2), cv2.FILLED)
