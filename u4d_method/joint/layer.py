"""What the other views, the bones and the tracks say of one actor's region in one view."""

import numpy as np
from scipy.spatial import KDTree

from u4d_method.joint import terms
from u4d_method.joint.energy import MotionEvidence, Weights
from u4d_method.joint.instant import Instant
from u4d_method.joint.stereo import choose_partners, correlate
from u4d_method.joint.terms import OFFSETS, ON_SHAPE, UNKNOWN
from u4d_method.priors.capsules import capsule_distance
from u4d_method.rig.projection import centres, in_image, lift, nearest, project, sample

_LEAVING_THE_SHAPE = 1.5
"""The depth term's price a metre for leaving the coarse shape, which decides where the images do not."""


class Layer:
    """Arrays go by the region's pixels."""

    def __init__(self, instant: Instant, view: int, index: int) -> None:
        self.instant, self.shot, self.index = instant, instant.shots[view], index
        self.actor, self.region = self.shot.actors[index], instant.coarse[view].regions[index]
        self.pixels, self.tracks = centres(self.region), instant.tracks[view]
        self.bone = self.shot.bones[index].bone[self.region]
        self.confidence = self.actor.bone_confidence(self.shot.frame)[self.bone].astype(np.float32)
        self.depths = instant.coarse[view].depths[index][self.region][:, None] + OFFSETS
        self.points = lift(self.shot.now.small_camera, self.pixels[:, None], self.depths)

        pictures = [shot.now for shot in instant.shots]
        self.partners = choose_partners(view, pictures, np.median(self.points[::7, ON_SHAPE], axis=0))
        self.correlation = np.empty((len(self.partners), *self.depths.shape), np.float32)
        self.facing = np.empty((len(self.partners), len(self.pixels)), np.float32)
        for row, other in enumerate(self.partners):
            self.correlation[row], self.facing[row] = correlate(
                self.shot.now, self.region, self.points, pictures[other], instant.coarse[other]
            )

    def label_price(self) -> np.ndarray:
        gap = self.shot.bones[self.index].gap[self.region]
        return terms.pose_label_term(gap, self.actor.radii[self.bone], self.confidence) * self.actor.is_person

    def depth_costs(self, anchors: list[np.ndarray], weights: Weights) -> np.ndarray:
        standoff, _ = capsule_distance(self.points.reshape(-1, 3), self.actor.bones(self.shot.frame), self.actor.radii)
        sparse, carried = (terms.anchor_term(self.depths, anchor[:, None]) for anchor in anchors)
        position = terms.pose_position_term(standoff.reshape(self.depths.shape), self.confidence[:, None])
        leanings = weights.sparse * sparse + weights.temporal * carried + weights.pose_position * position
        leanings += weights.depth * np.abs(OFFSETS) * _LEAVING_THE_SHAPE
        costs = weights.depth * terms.depth_term(self.correlation)
        # These terms choose among depths; counted from their best, they do not push the pixel to another label.
        costs[:, :UNKNOWN] += leanings - leanings.min(1, keepdims=True)
        return costs

    def fill_motion(self, motion: MotionEvidence, at: tuple[int, np.ndarray], step: np.ndarray) -> None:
        """`step` is the likeliest depth, at which the pixels are followed into the other views."""
        shot, rows = self.shot, np.arange(len(step))
        camera, points, mover = shot.later.small_camera, self.points[rows, step], self.instant.motions[self.index]
        rigid = np.nan_to_num(project(camera, mover.move(self.points[:, ON_SHAPE]))[0] - self.pixels)
        motion.rigid_flow[at], motion.joint_flow[at] = rigid, shot.joint_flows[self.index][self.region]
        motion.confidence[at] = self.confidence
        motion.metres_a_pixel[at] = self.depths[:, ON_SHAPE].clip(min=0.01) / camera.lens.fx

        start, end = (ends / shot.now.scale for ends in self.tracks)
        own = nearest(shot.labels, start) == self.index + 1
        motion.tracked_flow[at] = rigid
        if own.any():
            distance, track = KDTree(start[own]).query(self.pixels, distance_upper_bound=4)
            steps = np.vstack([(end - start)[own], [0, 0]])[track]
            motion.tracked_flow[at] = np.where(np.isfinite(distance)[:, None], steps, rigid)

        moved, sites = mover.move(points), np.flatnonzero(at[1])
        nudges = (camera.to_world[:3, :2].T * motion.metres_a_pixel[at][:, None, None]).astype(np.float32)
        for row, other in enumerate(self.partners):
            chosen = (self.facing.argmax(0) == row) & (self.facing[row] > 0)
            partner, where = self.instant.shots[other], (at[0], sites[chosen])
            motion.partner_colours[where] = sample(
                partner.now.small, project(partner.now.small_camera, points[chosen])[0]
            )
            landing, _ = project(partner.later.small_camera, moved[chosen])
            nudged, _ = project(partner.later.small_camera, moved[chosen, None] + nudges[chosen])
            motion.partner_slopes[where] = (nudged - landing[:, None]).swapaxes(1, 2)
            landing[~in_image(partner.later.small_camera.lens, landing)] = np.nan
            motion.partner_pixels[where] = landing + np.array([0, self.instant.all_later[1][other]])
