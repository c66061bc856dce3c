"""The terms of the joint energy, unweighted. Lengths are in metres, flows in pixels and colours in 0..255.

Each term is bounded, so that none can overrule the rest where its own evidence is grossly wrong.
"""

import numpy as np
from numba import njit

OFFSETS = np.array([-0.02, -0.01, 0.0, 0.01, 0.02, 0.03, 0.04, 0.055, 0.075], np.float32)
"""The depths that a pixel can take, as distances behind the coarse shape."""
UNKNOWN = len(OFFSETS)
ON_SHAPE = 2
"""The index of offset 0."""
UNKNOWN_PRICE = 0.7
"""Against 0.5 for a window with no texture."""
BEST_VIEWS = 2


def depth_term(correlation: np.ndarray) -> np.ndarray:
    """[sites, offsets + 1] from each other camera's NCC [cameras, sites, offsets], NaN where it cannot see the site."""
    ranked = np.sort(-correlation, axis=0)[:BEST_VIEWS]
    cost = (1 + np.nan_to_num(ranked).sum(0) / BEST_VIEWS) / 2
    return np.column_stack([cost, np.full(len(cost), UNKNOWN_PRICE, cost.dtype)])


def anchor_term(depth: np.ndarray, anchor: np.ndarray, limit: float = 0.03) -> np.ndarray:
    """Distance from a depth that is known otherwise: a sparse point's, or the last frame's along the flow."""
    return np.nan_to_num(np.minimum(np.abs(depth - anchor), limit) / limit)


def appearance_term(log_likelihood: np.ndarray, limit: float = 6.0) -> np.ndarray:
    """[labels, sites], counted from each site's likeliest label."""
    return np.minimum(log_likelihood.max(0) - log_likelihood, limit)


def semantic_term(probability: np.ndarray, floor: float = 0.02) -> np.ndarray:
    return -np.log(np.maximum(probability, 0) + floor)


def brightness_change(now: np.ndarray, later: np.ndarray, scale: float = 10.0) -> np.ndarray:
    """In 0..1 for colours [sites, 3]; 0 where either is NaN."""
    change = np.abs(later - now) @ np.full(3, 1 / 3, np.float32)
    return np.fmax(change / (change + scale), 0)


def flow_term(own: np.ndarray, other: np.ndarray, flow: np.ndarray, tracked: np.ndarray, window: float) -> np.ndarray:
    """The brightness changes in this view and another, plus a price for leaving the window round the nearby tracks."""
    return own + 0.5 * other + np.clip(_length(flow - tracked) / window - 1, 0, 1)


def pose_label_term(gap: np.ndarray, radius: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The price of any other label round a bone: within a share of its radius that grows with the confidence."""
    return np.clip(1 - (gap + radius) / (0.8 * confidence * radius + 1e-6), 0, 1)


def pose_motion_term(flow: np.ndarray, joint_flow: np.ndarray, confidence: np.ndarray, scale: float) -> np.ndarray:
    """The price of not moving with the joints, beyond their own noise `scale`."""
    return confidence * np.clip(_length(flow - joint_flow) / scale - 1, 0, 1)


def pose_position_term(standoff: np.ndarray, confidence: np.ndarray, limit: float = 0.08) -> np.ndarray:
    """The price of a point that lies `standoff` outside the capsules."""
    return confidence * np.clip(standoff / limit, 0, 1)


def pose_rigidity_term(flow: np.ndarray, rigid_flow: np.ndarray, metres_a_pixel: np.ndarray) -> np.ndarray:
    """The price of a point that departs from its bone's best rigid motion."""
    departure = _length(flow - rigid_flow) * metres_a_pixel
    return departure / (departure + 0.01)


def contrast_term(first: np.ndarray, second: np.ndarray, scale: float = 12.0) -> np.ndarray:
    """The price of different labels on neighbours with these colours: bilateral Potts."""
    return 0.15 + 0.85 * np.exp(-np.square(first - second) @ np.full(3, 1 / (6 * scale**2), np.float32))


def decisiveness(costs: np.ndarray) -> np.ndarray:
    """In 0..1, from semantic and appearance costs [labels, sites]: their mean minus their minimum."""
    return np.clip((costs.mean(0) - costs.min(0)) / 2, 0.2, 1)


@njit(cache=True)
def smoothness_term(first: int, second: int) -> float:
    """Truncated linear, between the depths of neighbours with one label. It is a metric."""
    if first == UNKNOWN or second == UNKNOWN:
        return 0.0 if first == second else 1.0
    return min(25 * abs(OFFSETS[first] - OFFSETS[second]), 1.0)


@njit(cache=True)
def regulariser_term(du: float, dv: float) -> float:
    """Truncated quadratic, in the flow difference of neighbours with one label."""
    return min(du * du + dv * dv, 1.0)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)
