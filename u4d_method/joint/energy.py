"""The energy of one view: the terms, weighted and summed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numba import njit

from u4d_method.joint import terms
from u4d_method.joint.expansion import State
from u4d_method.joint.terms import regulariser_term, smoothness_term
from u4d_method.rig.projection import sample
from u4d_method.settings import MethodConfig


@dataclass(frozen=True, kw_only=True)
class Weights:
    depth: float = 1.0
    sparse: float = 0.5
    appearance: float = 0.6
    semantic: float = 0.5
    flow: float = 1.0
    smoothness: float = 0.2
    temporal: float = 0.05
    contrast: float = 2.0
    regulariser: float = 0.3
    pose_label: float = 1.0
    pose_motion: float = 0.2
    pose_position: float = 0.1
    pose_rigidity: float = 0.15

    def under(self, settings: MethodConfig) -> "Weights":
        """With the terms that the user switched off at zero."""
        groups = (
            (settings.use_pose, ("pose_label", "pose_motion", "pose_position", "pose_rigidity")),
            (settings.use_motion, ("flow", "regulariser", "temporal")),
            (settings.use_semantics, ("semantic",)),
        )
        return replace(self, **{name: 0.0 for used, names in groups if not used for name in names})


@dataclass(frozen=True, kw_only=True, eq=False)
class MotionEvidence:
    """What prices a flow. Arrays are [labels, sites, ...] unless noted."""

    pixels: np.ndarray
    """[sites, 2]"""
    colours: np.ndarray
    """[sites, 3]"""
    later: np.ndarray
    """This view's next image."""
    all_later: np.ndarray
    """Every view's next image, one below the other."""
    partner_colours: np.ndarray
    """In the other view that sees the site best; NaN if there is none."""
    partner_pixels: np.ndarray
    """Where in `all_later` the site goes under `rigid_flow`."""
    partner_slopes: np.ndarray
    """[..., 2, 2]: how that place changes with the flow."""
    tracked_flow: np.ndarray
    rigid_flow: np.ndarray
    joint_flow: np.ndarray
    confidence: np.ndarray
    metres_a_pixel: np.ndarray

    @classmethod
    def blank(
        cls, labels: int, pixels: np.ndarray, colours: np.ndarray, later: np.ndarray, all_later: np.ndarray
    ) -> Self:
        """As for the background, which has no partner, no tracks and no bones."""

        def filled(value: float, *shape: int) -> np.ndarray:
            return np.full((labels, len(pixels), *shape), value, np.float32)

        return cls(
            pixels=pixels,
            colours=colours,
            later=later,
            all_later=all_later,
            partner_colours=filled(np.nan, 3),
            partner_pixels=filled(np.nan, 2),
            partner_slopes=filled(0, 2, 2),
            tracked_flow=filled(0, 2),
            rigid_flow=filled(0, 2),
            joint_flow=filled(0, 2),
            confidence=filled(0),
            metres_a_pixel=filled(1e-6),  # So small that no window binds.
        )

    def cost(self, label: np.ndarray, flow: np.ndarray, weights: Weights) -> np.ndarray:
        index = label * len(label) + np.arange(len(label))

        def own(values: np.ndarray) -> np.ndarray:
            return values.reshape(-1, *values.shape[2:]).take(index, axis=0)

        rigid, size = own(self.rigid_flow), own(self.metres_a_pixel)
        elsewhere = own(self.partner_pixels) + np.einsum("nij,nj->ni", own(self.partner_slopes), flow - rigid)
        here = terms.brightness_change(self.colours, sample(self.later, self.pixels + flow))
        there = terms.brightness_change(own(self.partner_colours), sample(self.all_later, elsewhere))
        return (
            weights.flow * terms.flow_term(here, there, flow, own(self.tracked_flow), 0.05 / size)
            + weights.pose_motion
            * terms.pose_motion_term(flow, own(self.joint_flow), own(self.confidence), 0.03 / size)
            + weights.pose_rigidity * terms.pose_rigidity_term(flow, rigid, size)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class JointEnergy:
    weights: Weights
    by_label: np.ndarray
    """[labels, sites]: the weighted terms on the label alone; infinite outside its region."""
    by_depth: np.ndarray
    """[labels, sites, offsets + 1]: those on the depth."""
    motion: MotionEvidence | None
    """None where flows are fixed, and their price is in `by_label`."""
    edges: np.ndarray
    edge_weights: np.ndarray
    """[edges, 3]: of contrast, smoothness and the motion regulariser."""

    def unary(self, state: State) -> np.ndarray:
        cost = self._without_motion(state)
        return cost if self.motion is None else cost + self.motion.cost(state.label, state.flow, self.weights)

    def surcharge(self, kept: State, kept_unary: np.ndarray, offered: State) -> np.ndarray:
        if offered.label is kept.label and offered.flow is kept.flow:  # Spares moves of depth the costliest terms.
            return self._without_motion(offered) - self._without_motion(kept)
        return self.unary(offered) - kept_unary

    def _without_motion(self, state: State) -> np.ndarray:
        index = state.label * len(state.label) + np.arange(len(state.label))
        return self.by_label.take(index) + self.by_depth.take(index * self.by_depth.shape[2] + state.depth)

    def pairwise(self, kept: State, offered: State) -> np.ndarray:
        return _pairwise(kept, offered, self.edges, self.edge_weights)


def edge_weights(
    edges: np.ndarray, lengths: np.ndarray, colours: np.ndarray, decisiveness: np.ndarray, weights: Weights
) -> np.ndarray:
    contrast = terms.contrast_term(*colours.take(edges.T, axis=0))
    columns = (
        weights.contrast * contrast,
        weights.smoothness * contrast,
        weights.regulariser * decisiveness.take(edges.T).mean(0),
    )
    return (np.stack(columns, axis=-1) / lengths[:, None]).astype(np.float32)


@njit(cache=True)
def _pairwise(kept: State, offered: State, edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    def options(site: int) -> tuple[tuple[int, int, float, float], tuple[int, int, float, float]]:
        return (
            (kept.label[site], kept.depth[site], kept.flow[site, 0], kept.flow[site, 1]),
            (offered.label[site], offered.depth[site], offered.flow[site, 0], offered.flow[site, 1]),
        )

    def cost(p: tuple[int, int, float, float], q: tuple[int, int, float, float], e: int) -> float:
        if p[0] != q[0]:
            return weights[e, 0]
        return weights[e, 1] * smoothness_term(p[1], q[1]) + weights[e, 2] * regulariser_term(p[2] - q[2], p[3] - q[3])

    costs = np.empty((len(edges), 2, 2), np.float32)
    for e in range(len(edges)):
        (p_kept, p_offered), (q_kept, q_offered) = options(edges[e, 0]), options(edges[e, 1])
        costs[e, 0, 0], costs[e, 0, 1] = cost(p_kept, q_kept, e), cost(p_kept, q_offered, e)
        costs[e, 1, 0], costs[e, 1, 1] = cost(p_offered, q_kept, e), cost(p_offered, q_offered, e)
    return costs
