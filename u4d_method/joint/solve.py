"""Minimising one view's energy: every variable at half size, then the outlines at working size."""

from collections import deque
from functools import partial

import cv2
import numpy as np

from u4d_method.joint import terms
from u4d_method.joint.answer import Answer
from u4d_method.joint.energy import JointEnergy, edge_weights
from u4d_method.joint.evidence import Problem, label_costs
from u4d_method.joint.expansion import Move, State, descend, grid_edges
from u4d_method.joint.shots import CoarseView, Shot
from u4d_method.joint.terms import OFFSETS, ON_SHAPE, UNKNOWN
from u4d_method.priors.appearance import Appearance
from u4d_method.rig.pictures import corner, extend, window
from u4d_method.rig.projection import centres, nearest, sample

_SWEEPS = 2
_ENOUGH = 1e-2
"""The gain a site below which a move is not repeated."""
_NUDGES = np.array([(0.3, 0), (-0.3, 0), (0, 0.3), (0, -0.3)], np.float32)
_BAND = 3
"""Pixels on either side of an outline that may change label at working size."""


def solve(problem: Problem, shot: Shot, coarse: CoarseView, appearance: Appearance) -> Answer:
    energy, labels = problem.energy, range(len(problem.actors) + 1)
    count = energy.by_label.shape[1]
    offers = [
        State(np.full(count, label, np.int32), _likeliest_depths(problem, label), problem.flows[0][label])
        for label in labels
    ]
    moves: list[Move] = [partial(_offer_label, offer) for offer in offers[::-1]]
    moves += [partial(_offer_flows, field) for field in problem.flows[1:] + problem.flows[:1]]
    moves += [partial(_offer_depth, step) for step in range(UNKNOWN + 1)]
    moves += [partial(_offer_nudge, nudge) for nudge in _NUDGES]
    start = _choose(offers, energy.by_label.argmin(0))
    [state] = deque(descend(energy, start, moves, sweeps=_SWEEPS, enough=_ENOUGH), maxlen=1)

    offers = [_spread(problem.sites, state, offer) for offer in offers]
    return _answer(problem, shot, coarse, _refine_outlines(problem, shot, appearance, state, offers), offers)


def unsolved(problem: Problem, shot: Shot, coarse: CoarseView) -> Answer:
    """The priors alone: the masks' labels, the coarse shape's depth, and the images' correction of the bones' flow."""
    count = len(problem.flows[1][0])
    offers = [
        State(np.full(count, label), np.full(count, ON_SHAPE), flow) for label, flow in enumerate(problem.flows[1])
    ]
    shares = [shot.shares[index] * coarse.regions[index] for index in problem.actors]
    large = [cv2.resize(share, shot.now.grey.shape[::-1]) for share in (1 - np.sum(shares, axis=0), *shares)]
    return _answer(problem, shot, coarse, np.argmax(large, axis=0), offers)


def _answer(problem: Problem, shot: Shot, coarse: CoarseView, fine: np.ndarray, offers: list[State]) -> Answer:
    answer = Answer.empty(fine.shape)
    for label, index in enumerate(problem.actors, 1):
        if (own := fine == label).any():
            answer.labels[own] = index + 1
            answer.depth[own], answer.flow[own] = _enlarge(problem.sites, offers[label], coarse, index, own, shot)
    return answer


def _offer_label(offer: State, state: State) -> State:
    return offer.taking(state, offer.label == state.label)


def _offer_depth(step: int, state: State) -> State:
    return state._replace(depth=np.full_like(state.depth, step))


def _offer_flows(field: np.ndarray, state: State) -> State:
    return state._replace(flow=field[state.label, np.arange(len(state.label))])


def _offer_nudge(nudge: np.ndarray, state: State) -> State:
    return state._replace(flow=state.flow + nudge * (state.label > 0)[:, None])


def _choose(offers: list[State], label: np.ndarray) -> State:
    return State(*(np.array(values)[label, np.arange(len(label))] for values in zip(*offers, strict=True)))


def _likeliest_depths(problem: Problem, label: int) -> np.ndarray:
    """The best depth of each site's neighbourhood: a start that needs few moves."""
    box, costs = window(problem.sites), problem.energy.by_depth[label]
    volume = np.zeros((*problem.sites[box].shape, UNKNOWN + 1), np.float32)
    volume[problem.sites[box]] = np.where(np.isfinite(costs[:, :1]), costs, 0)
    best = cv2.blur(volume, (7, 7))[problem.sites[box]].argmin(1)
    return np.where(np.isfinite(costs[:, 0]), best, UNKNOWN).astype(np.int32)


def _spread(sites: np.ndarray, state: State, offer: State) -> State:
    """The offer's label everywhere, with the depth and flow of the nearest site that has it."""
    box, has = window(sites), state.label == offer.label
    if not has.any():
        return offer
    known, number = np.zeros(sites[box].shape, bool), np.zeros(sites[box].shape, np.int32)
    known[sites[box]], number[sites[box]] = has, np.arange(len(has))
    source = extend(number, known)[sites[box]]
    return State(offer.label, state.depth[source], state.flow[source])


def _refine_outlines(
    problem: Problem, shot: Shot, appearance: Appearance, state: State, offers: list[State]
) -> np.ndarray:
    """Labels at working size. Colour and semantics are read anew; the other terms are those of the small pixel."""
    energy, now = problem.energy, shot.now
    small, number = np.zeros(problem.sites.shape, np.uint8), np.zeros(problem.sites.shape, np.int32)
    small[problem.sites], number[problem.sites] = state.label, np.arange(len(state.label))
    labels, allowed = (
        cv2.resize(image, now.grey.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for image in (small, problem.sites.view(np.uint8))
    )
    free, band = (
        (cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((2 * reach + 1,) * 2)) > 0) & (allowed > 0)
        for reach in (_BAND, _BAND + 1)
    )
    if not free.any():
        return labels
    pixels, colours, current = centres(band) / now.scale, now.image[band].astype(np.float32), labels[band]
    parent, ids = nearest(number, pixels), [0, *(shot.actors[index].id for index in problem.actors)]
    likelihoods = appearance.log_likelihoods(ids, colours, None if appearance.plate is None else appearance.plate[band])
    by_label = label_costs(likelihoods, sample(problem.probabilities, pixels).T, energy.weights)
    inherited = problem.pose_costs
    if energy.motion is not None:
        inherited = inherited + [energy.motion.cost(offer.label, offer.flow, energy.weights) for offer in offers]
    frozen = ~free[band] & (np.arange(len(offers))[:, None] != current)
    edges, lengths = grid_edges(band)
    fine = JointEnergy(
        weights=energy.weights,
        by_label=np.where(frozen, np.inf, by_label + inherited[:, parent]),
        by_depth=energy.by_depth.take(parent, axis=1),
        motion=None,
        edges=edges,
        edge_weights=edge_weights(edges, lengths, colours, terms.decisiveness(by_label), energy.weights),
    )
    offers = [State(*(values[parent] for values in offer)) for offer in offers]
    moves = [partial(_offer_label, offer) for offer in offers]
    [final] = deque(descend(fine, _choose(offers, current), moves, sweeps=1), maxlen=1)
    labels[band] = final.label
    return labels


def _enlarge(
    sites: np.ndarray, offer: State, coarse: CoarseView, index: int, own: np.ndarray, shot: Shot
) -> tuple[np.ndarray, np.ndarray]:
    """An actor's depth and flow at its pixels of working size, interpolated except across jumps."""
    box = window(sites)
    maps = np.zeros((*sites[box].shape, 3), np.float32)
    depth = (coarse.depths[index][sites] + np.append(OFFSETS, 0)[offer.depth]) * (offer.depth != UNKNOWN)
    maps[sites[box]] = np.column_stack([depth * coarse.regions[index][sites], offer.flow * shot.now.scale])
    pixels = centres(own) / shot.now.scale - corner(box)
    blocky, smooth = nearest(maps, pixels), sample(maps, pixels)
    values = np.where(np.abs(smooth - blocky) < (0.015, 1, 1), smooth, blocky)
    return values[:, 0] * (blocky[:, 0] > 0), values[:, 1:]
