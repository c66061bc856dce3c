"""Everything that is known of one instant before the joint optimisation. Maps are at half the working size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from u4d_method.priors.body import Actor
from u4d_method.priors.capsules import BoneMap, draw_bones, foremost
from u4d_method.priors.carry import carry_masks
from u4d_method.priors.masks import AnchorMasks
from u4d_method.rig.footage import Footage
from u4d_method.rig.pictures import extend, grey, grow, halve, window
from u4d_method.rig.projection import centres, rays, resized
from u4d_method.surface.mesh import RayCaster
from u4d_method.surface.volume import Silhouette
from u4d_method.tracks.flow import bone_flow

_REGION_MARGIN = 0.04
"""Metres by which a region exceeds the masks and the coarse shape."""


@dataclass(frozen=True, eq=False)
class Picture:
    """One image, at working size and at half of it."""

    image: np.ndarray
    camera: Camera

    @cached_property
    def grey(self) -> np.ndarray:
        return grey(self.image)

    @cached_property
    def small(self) -> np.ndarray:
        return halve(self.image).astype(np.float32)

    @cached_property
    def small_grey(self) -> np.ndarray:
        return grey(self.small)

    @cached_property
    def small_camera(self) -> Camera:
        return resized(self.camera, self.small.shape)

    @cached_property
    def scale(self) -> np.ndarray:
        """Working pixels a small pixel, as (x, y)."""
        return np.divide(self.image.shape[1::-1], self.small.shape[1::-1]).astype(np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Shot:
    """One view of one instant, with its priors. Lists and first axes go by `actors`."""

    now: Picture
    later: Picture
    fixed: bool
    actors: list[Actor]
    frame: int
    bones: list[BoneMap]
    shares: np.ndarray
    """The masks' probability of each actor."""
    strangers: np.ndarray

    @cached_property
    def labels(self) -> np.ndarray:
        """The likeliest actor, counted from 1."""
        return np.argmax([1 - self.shares.sum(0), *self.shares], axis=0).astype(np.uint8)

    @cached_property
    def joint_flows(self) -> list[np.ndarray]:
        frames, cameras = (self.frame, self.frame + 1), (self.now.small_camera, self.later.small_camera)
        return [bone_flow(actor, bones, frames, cameras) for actor, bones in zip(self.actors, self.bones, strict=True)]

    def silhouette(self, index: int, labels: np.ndarray) -> Silhouette:
        """Of an actor, from labels at either size."""
        return Silhouette.of(self.now.camera, labels, index, [bones.depth for bones in self.bones], self.strangers)


@dataclass(frozen=True, kw_only=True, eq=False)
class CoarseView:
    """The coarse shapes as one view sees them. First axes go by actor."""

    regions: np.ndarray
    """Where each actor's label is allowed."""
    depths: np.ndarray
    """Of each shape, extended over its region."""
    labels: np.ndarray
    """The foremost shape, counted from 1."""
    front: np.ndarray
    """Its depth; infinite where there is none."""
    normals: np.ndarray
    """Its normal."""


def take_shot(
    footage: Footage, masks: AnchorMasks, actors: list[Actor], view: int, frame: int, now: Picture, later: Picture
) -> Shot:
    bones = {actor: draw_bones(actor, frame, now.small_camera) for actor in actors}
    shares = carry_masks(footage, masks, view, frame, halve(now.image), bones)
    return Shot(
        now=now,
        later=later,
        fixed=footage.fixed[view],
        actors=actors,
        frame=frame,
        bones=list(bones.values()),
        shares=shares[:-1] * np.isfinite([found.gap for found in bones.values()]),
        strangers=shares[-1] > 0.5,
    )


def view_shapes(shot: Shot, casters: list[RayCaster]) -> CoarseView:
    camera, size = shot.now.small_camera, shot.shares.shape
    hits, normals = np.full(size, np.inf, np.float32), np.zeros((*size, 3), np.float32)
    for index, (bones, caster) in enumerate(zip(shot.bones, casters, strict=True)):
        near = (bones.gap < 0.08) | grow(shot.shares[index] > 0.2, 4)
        if near.any():
            found = caster.cast(camera.centre, rays(camera, centres(near)))
            hits[index][near], normals[index][near] = found["t_hit"], found["primitive_normals"]
    front, first, on_top = hits.min(0), hits.argmin(0), foremost(shot.bones)
    labels = np.where(np.isfinite(front), first + 1, 0).astype(np.uint8)

    regions, depths = np.zeros(size, bool), np.zeros(size, np.float32)
    for index, (actor, bones) in enumerate(zip(shot.actors, shot.bones, strict=True)):
        # The bones join the region, so that a limb that the masks lost can be found again.
        seeds = (shot.shares[index] > 0.2) | (labels == index + 1) | ((bones.gap < 0) & (on_top == index))
        if not (seeds := seeds & np.isfinite(bones.gap)).any():
            continue
        margin = min(_REGION_MARGIN * camera.lens.fx / np.median(bones.depth[seeds]), 12)
        regions[index] = grow(seeds, max(margin, 2)) & np.isfinite(bones.gap)
        box = window(regions[index])
        depths[index][box] = np.nan_to_num(bones.depth[box] - 0.5 * actor.radii[bones.bone[box]], posinf=0)
        if (hit := np.isfinite(hits[index][box])).any():
            depths[index][box] = np.where(grow(hit, 3), extend(hits[index][box], hit), depths[index][box])
    normal = np.take_along_axis(normals, first[None, ..., None], axis=0)[0]
    return CoarseView(regions=regions, depths=depths, labels=labels, front=front, normals=normal)
