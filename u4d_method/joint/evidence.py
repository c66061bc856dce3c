"""From an instant's priors to the energy of one view, at half size."""

from dataclasses import dataclass

import cv2
import numpy as np

from u4d_method.joint import terms
from u4d_method.joint.energy import JointEnergy, MotionEvidence, Weights, edge_weights
from u4d_method.joint.expansion import grid_edges
from u4d_method.joint.instant import Instant
from u4d_method.joint.layer import Layer
from u4d_method.joint.shots import Shot
from u4d_method.joint.terms import UNKNOWN
from u4d_method.priors.appearance import Appearance
from u4d_method.priors.capsules import foremost
from u4d_method.rig.pictures import extend, grow, halve, window
from u4d_method.rig.projection import centres, in_image, project
from u4d_method.tracks.flow import dense_flow

_SHAPE_SHARE = 0.3
"""Of the coarse shape, which speaks for the other views, in a label's probability."""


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


def build_problem(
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
    motion = MotionEvidence.blank(shape[0], pixels, colours, shot.later.small, instant.all_later[0])
    by_depth = np.full((*shape, UNKNOWN + 1), np.inf, np.float32)
    by_depth[:, :, UNKNOWN] = weights.depth * terms.UNKNOWN_PRICE
    pose_costs, on_top = np.zeros(shape, np.float32), foremost(shot.bones)[sites]
    anchors = [_depth_of_points(shot, points, sites) for points in (instant.sparse[view], carried)]
    for label, index in enumerate(actors, 1):
        layer = Layer(instant, view, index)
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
