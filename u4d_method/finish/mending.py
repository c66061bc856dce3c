"""A view's labels, depth and flow, mended by the meshes, which speak for the other views and frames."""

import cv2
import numpy as np

from u4d_method.finish.drawing import Drawing
from u4d_method.joint import terms
from u4d_method.joint.answer import Answer
from u4d_method.joint.expansion import best_move, grid_edges
from u4d_method.priors.appearance import Appearance
from u4d_method.rig.pictures import Window, corner, extend, grow, warp, window

Greys = tuple[np.ndarray, np.ndarray]
"""A view's image and its next."""

_APPEARANCE, _CONTRAST = 0.4, 1.5
_CHANGE = 0.3
"""The price of any change of label."""
_MESH, _REACH = 0.7, 3.0
"""The meshes' say for each pixel's distance from their outline, up to so many. Clear colours overrule it."""
_NEAR = 6
"""Pixels by which a mesh and a mask may differ and still be taken for the same thing."""
_FLOW_WINDOW = 41
_FLOW_LEAD = 0.72
"""The share of a flow's brightness change that another may leave, to replace it."""


def mend_labels(
    labels: np.ndarray, drawn: np.ndarray, image: np.ndarray, appearance: Appearance, allowed: np.ndarray
) -> np.ndarray:
    """One more move: each `allowed` pixel may take the label that the meshes give it, `drawn`."""
    offered = np.where(allowed, drawn, labels)
    sites = grow(offered != labels, 1.5)
    if not sites.any():
        return labels
    options, colours = np.stack([labels[sites], offered[sites]]), image[sites].astype(np.float32)
    ids = np.union1d(options, [0])
    plate = None if appearance.plate is None else appearance.plate[sites]
    costs = terms.appearance_term(appearance.log_likelihoods(ids.tolist(), colours, plate))
    kept, taken = np.take_along_axis(costs, np.searchsorted(ids, options), axis=0)
    is_flat = cv2.morphologyEx(drawn, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    certainty = cv2.distanceTransform(is_flat.view(np.uint8), cv2.DIST_L2, 3)[sites].clip(max=_REACH)
    certainty *= grow(labels > 0, _NEAR)[sites]  # Further out the mesh may be behind furniture: colours alone decide.
    surcharge = np.where(options[0] != options[1], _APPEARANCE * (taken - kept) + _CHANGE - _MESH * certainty, np.inf)

    edges, lengths = grid_edges(sites)
    prices = _CONTRAST * terms.contrast_term(*colours[edges.T]) / lengths
    differ = options.T[edges[:, 0], :, None] != options.T[edges[:, 1], None, :]
    takes, _ = best_move(surcharge, edges, (differ * prices[:, None, None]).astype(np.float32))
    mended = labels.copy()
    mended[sites] = np.where(takes, options[1], options[0])
    return mended


def mend_maps(
    answer: Answer, labels: np.ndarray, drawings: dict[int, Drawing], landings: dict[int, np.ndarray], greys: Greys
) -> Answer:
    """Depth and flow for the mended `labels`, from each id's drawing and where its vertices are in the next image.

    The view's own `answer` stands where the mesh is far from the mask, or fails to explain the next image.
    """
    mended = Answer.empty(labels.shape)
    for label in np.flatnonzero(np.bincount(labels[labels > 0])):
        own, was, drawn = labels == label, answer.labels == label, drawings.get(label)
        box = window(own | was, _NEAR)
        own, was = own[box], was[box]
        maps = np.dstack([answer.depth[box], answer.flow[box]])
        maps = extend(maps, was) if was.any() and (own & ~was).any() else maps * was[..., None]
        if drawn is not None and (on := drawn.depth[box] > 0).any():
            near = grow(on, _NEAR)
            maps[..., 0] = np.where(near, extend(drawn.depth[box], on), maps[..., 0])
            if label in landings:
                flow = extend(drawn.hits.picture(drawn.hits.blend(landings[label] - drawn.pixels))[box], on)
                flow = np.where(np.isfinite(flow) & near[..., None], flow, maps[..., 1:])
                fails = _change(maps[..., 1:], own, greys, box, 0.03) < _FLOW_LEAD * _change(flow, own, greys, box, 0)
                maps[..., 1:] = np.where(fails[..., None], maps[..., 1:], flow)
        values = maps[own]
        mended.labels[box][own], mended.depth[box][own], mended.flow[box][own] = label, values[:, 0], values[:, 1:]
    return mended


def _change(flow: np.ndarray, own: np.ndarray, greys: Greys, box: Window, handicap: float) -> np.ndarray:
    """Of brightness along the flow, round each pixel of `box`."""
    difference = np.abs(warp(greys[1], flow, corner(box)) - greys[0][box])
    return cv2.blur((difference / (difference + 5) + handicap) * own, (_FLOW_WINDOW, _FLOW_WINDOW))
