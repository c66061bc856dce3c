"""From an instant's priors to the energy of one view, at half size."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from u4d_method.joint import terms
from u4d_method.joint.energy import JointEnergy, MotionEvidence, Weights, edge_weights
from u4d_method.joint.expansion import grid_edges
from u4d_method.joint.shots import CoarseView, Shot
from u4d_method.joint.stereo import choose_partners, correlate
from u4d_method.joint.terms import OFFSETS, ON_SHAPE, UNKNOWN
from u4d_method.priors.appearance import Appearance
from u4d_method.priors.capsules import capsule_distance, foremost
from u4d_method.rig.pictures import extend, grow, halve, window
from u4d_method.rig.projection import centres, in_image, lift, nearest, project, sample
from u4d_method.tracks.flow import dense_flow
from u4d_method.tracks.parts import PartMotion

_LEAVING_THE_SHAPE = 1.5
"""The depth term's price a metre for leaving the coarse shape, which decides where the images do not."""
_SHAPE_SHARE = 0.3
"""Of the coarse shape, which speaks for the other views, in a label's probability."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Instant:
    """All views of one frame."""

    shots: list[Shot]
    coarse: list[CoarseView]
    sparse: list[np.ndarray]
    """Each view's sparse points [n, 3]."""
    tracks: list[tuple[np.ndarray, np.ndarray]]
    """Each view's tracks, as starts and ends at working size."""
    motions: list[PartMotion]
    """By actor."""

    @cached_property
    def all_later(self) -> tuple[np.ndarray, np.ndarray]:
        """Every view's next small image, one below the other, and the first row of each."""
        images = [shot.later.small for shot in self.shots]
        width = max(image.shape[1] for image in images)
        stacked = np.vstack([np.pad(image, ((0, 0), (0, width - image.shape[1]), (0, 0)), "edge") for image in images])
        return stacked, np.cumsum([0, *map(len, images)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """One view's energy, with what to propose. Its labels are the background, then `actors`."""

    actors: list[int]
    """Indices of those who may be in view."""
    sites: np.ndarray
    """A mask: every region, in a ring of background."""
    probabilities: np.ndarray
    """[height, width, labels]"""
    energy: JointEnergy
    pose_costs: np.ndarray
    """[labels, sites]: the pose term's part of the energy's `by_label`."""
    flows: list[np.ndarray]
    """Fields [labels, sites, 2] to choose from."""


def label_costs(likelihoods: np.ndarray, probabilities: np.ndarray, weights: Weights) -> np.ndarray:
    """[labels, sites]: appearance and semantics."""
    semantic = terms.semantic_term(probabilities)
    return (weights.appearance * terms.appearance_term(likelihoods) + weights.semantic * semantic).astype(np.float32)


def pose_problem(
    instant: Instant, view: int, appearance: Appearance, carried: np.ndarray, weights: Weights
) -> Problem | None:
    """`carried` is the last frame's surface [n, 3], moved along its flow. None if nobody is in view."""
    shot, coarse = instant.shots[view], instant.coarse[view]
    actors = [index for index, region in enumerate(coarse.regions) if region.any()]
    if not actors:
        return None
    sites = grow(coarse.regions.any(0), 1.5)
    pixels, colours = centres(sites), shot.now.small[sites]
    shares = [
        (1 - _SHAPE_SHARE) * shot.shares[index]
        + _SHAPE_SHARE * cv2.blur((coarse.labels == index + 1) * np.float32(1), (3, 3))
        for index in actors
    ]
    probabilities = np.dstack([1 - sum(shares), *shares])
    plate = None if appearance.plate is None else halve(appearance.plate)[sites]
    likelihoods = appearance.log_likelihoods([0, *(shot.actors[index].id for index in actors)], colours, plate)
    by_label = label_costs(likelihoods, probabilities[sites].T, weights)
    edges, lengths = grid_edges(sites)

    shape = (len(actors) + 1, len(pixels))
    motion = MotionEvidence(
        pixels=pixels,
        colours=colours,
        later=shot.later.small,
        all_later=instant.all_later[0],
        partner_colours=np.full((*shape, 3), np.nan, np.float32),
        partner_pixels=np.full((*shape, 2), np.nan, np.float32),
        partner_slopes=np.zeros((*shape, 2, 2), np.float32),
        tracked_flow=np.zeros((*shape, 2), np.float32),
        rigid_flow=np.zeros((*shape, 2), np.float32),
        joint_flow=np.zeros((*shape, 2), np.float32),
        confidence=np.zeros(shape, np.float32),
        metres_a_pixel=np.full(shape, 1e-6, np.float32),  # So small that no window binds the background.
    )
    by_depth = np.full((*shape, UNKNOWN + 1), np.inf, np.float32)
    by_depth[:, :, UNKNOWN] = weights.depth * terms.UNKNOWN_PRICE
    pose_costs, on_top = np.zeros(shape, np.float32), foremost(shot.bones)[sites]
    anchors = [_depth_of_points(shot, points, sites) for points in (instant.sparse[view], carried)]
    for label, index in enumerate(actors, 1):
        layer = _Layer(instant, view, index)
        inside = layer.region[sites]
        by_depth[label, inside] = layer.depth_costs([anchor[inside] for anchor in anchors], weights)
        layer.fill_motion(motion, (label, inside), by_depth[label, inside, :UNKNOWN].argmin(1))
        price = weights.pose_label * layer.label_price() * (on_top[inside] == index)
        pose_costs[:, inside] += price * (np.arange(shape[0]) != label)[:, None]
        pose_costs[label, ~inside] = np.inf

    energy = JointEnergy(
        weights=weights,
        by_label=by_label + pose_costs,
        by_depth=by_depth,
        motion=motion,
        edges=edges,
        edge_weights=edge_weights(edges, lengths, colours, terms.decisiveness(by_label), weights),
    )
    flows = _flow_fields(shot, sites, motion.rigid_flow, energy.by_label)
    return Problem(
        actors=actors, sites=sites, probabilities=probabilities, energy=energy, pose_costs=pose_costs, flows=flows
    )


class _Layer:
    """One actor's region in one view. Arrays go by the region's pixels."""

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
        return terms.pose_label_term(gap, self.actor.radii[self.bone], self.confidence)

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


def _depth_of_points(shot: Shot, points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """At each site, the depth of the foremost point in or beside it; NaN if there is none."""
    pixels, depth = project(shot.now.small_camera, points)
    inside = in_image(shot.now.small_camera.lens, pixels)
    foremost_depth = np.full(sites.shape, np.inf, np.float32)
    np.minimum.at(foremost_depth, tuple(pixels[inside, ::-1].astype(int).T), depth[inside])
    spread = np.where(np.isfinite(foremost_depth), foremost_depth, cv2.erode(foremost_depth, np.ones((3, 3))))[sites]
    return np.where(spread < 1e6, spread, np.nan)


def _flow_fields(shot: Shot, sites: np.ndarray, rigid: np.ndarray, by_label: np.ndarray) -> list[np.ndarray]:
    """The bones' rigid flow, the images' correction of it, and the images' own flow."""
    box, likeliest = window(sites, 12), by_label.argmin(0)

    def measure(guess: np.ndarray | None) -> np.ndarray:
        first, second = (picture.small_grey.round().astype(np.uint8) for picture in (shot.now, shot.later))
        return np.tile(dense_flow(first, second, box, guess)[sites[box]], (len(rigid), 1, 1))

    guess, known = np.zeros((*sites.shape, 2), np.float32), np.zeros(sites.shape, bool)
    guess[sites], known[sites] = rigid[likeliest, np.arange(len(likeliest))], likeliest > 0
    fields = [rigid.copy(), measure(extend(guess[box], known[box]) if known.any() else None), measure(None)]
    for field in fields:
        field[0] = 0 if shot.fixed else fields[-1][0]
    return fields
