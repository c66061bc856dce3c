"""A mesh's deformation graph: nodes spread over its surface, each tied to its neighbours and to a bone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, reverse_cuthill_mckee

from u4d_method.priors.body import Actor
from u4d_method.surface.mesh import Mesh
from u4d_method.tracks.deformation import Binding, Deformation, Goal

_NODES = 260
_NODES_A_VERTEX = 4
_WEB = 0.1
"""The stiffness between bones that only touch, against 1 along the skeleton."""
_SLACK = 0.05
"""Metres that a node may stray from its bone, whose joints are no more certain."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    """Arrays go by node, except the binding's."""

    nodes: np.ndarray
    """Their vertices."""
    parts: np.ndarray
    weights: np.ndarray
    pairs: np.ndarray
    stiffness: np.ndarray
    """By pair."""
    bone: np.ndarray
    along: np.ndarray
    """Where on its bone the node sits."""
    standoff: np.ndarray
    """How far from there."""

    @classmethod
    def of(cls, mesh: Mesh, actor: Actor, frame: int) -> Self:
        nodes, parts, weights = _spread(mesh, _NODES if actor.is_person else _NODES // 8)
        pairs = np.unique(np.sort(np.concatenate([parts[:, [0, k]] for k in (1, 2)]), axis=1), axis=0)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        start, end = actor.bones(frame).swapaxes(0, 1)
        offsets, axes = mesh.vertices[nodes, None] - start, end - start
        along = ((offsets * axes).sum(-1) / ((axes**2).sum(-1) + 1e-12)).clip(0, 1)
        standoff = np.linalg.norm(offsets - along[..., None] * axes, axis=-1)
        bone, joined = (standoff - actor.radii).argmin(1), np.eye(len(start))
        for parent, child in actor.links:
            joined[parent, child] = joined[child, parent] = 1
        is_web = (joined @ joined)[*bone[pairs.T]] == 0
        return cls(
            nodes=nodes,
            parts=parts,
            weights=weights,
            pairs=pairs,
            stiffness=np.where(is_web, _WEB, 1.0),
            bone=bone,
            along=along[np.arange(len(nodes)), bone],
            standoff=standoff[np.arange(len(nodes)), bone],
        )

    def binding(self, vertices: np.ndarray) -> Binding:
        return Binding(vertices, self.parts, self.weights)

    def links(self, centres: np.ndarray, stiffness: float) -> Goal:
        """Neighbours move each other's centre as they move their own."""
        ends = Binding.difference(centres[self.pairs.T].reshape(-1, 3), np.tile(self.pairs, (2, 1)))
        return Goal.at(ends, 0.0, stiffness * np.tile(self.stiffness, 2))

    def tethers(self, pose: Deformation, bones: np.ndarray) -> Goal:
        """Pull back the nodes that have strayed from their bone, so that a limb that was lost is found again."""
        start, end = bones[self.bone].swapaxes(0, 1)
        root = start + self.along[:, None] * (end - start)
        reach = np.linalg.norm(pose.places - root, axis=-1) + 1e-9
        excess = (reach - self.standoff - _SLACK).clip(min=0)
        target = pose.places + (root - pose.places) * (excess / reach)[:, None]
        return Goal.at(Binding.rigid(pose.centres, np.arange(len(root))), target, (excess > 0) * 1.0)


def _spread(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Evenly spread nodes, and each vertex's nearest along the surface, so that limbs that are close stay free."""
    edges = mesh.adjacency().tocoo()
    edges.data = np.linalg.norm(mesh.vertices[edges.row] - mesh.vertices[edges.col], axis=-1) + 1e-9
    graph, spacing = edges.tocsr(), np.sqrt(0.7 * mesh.area() / count)
    nodes, distances, uncovered = [], [], np.ones(len(mesh.vertices), bool)
    while uncovered.any():
        nodes.append(int(uncovered.argmax()))
        distances.append(dijkstra(graph, indices=nodes[-1], limit=3 * spacing).astype(np.float32))
        uncovered &= distances[-1] > spacing
    table = np.array(distances).T
    parts = np.argsort(table, axis=1)[:, np.arange(_NODES_A_VERTEX) % len(nodes)]
    distance = np.take_along_axis(table, parts, axis=1)
    weights = np.exp(-((distance / spacing) ** 2) * 1.5)
    parts = np.where(np.isfinite(distance), parts, parts[:, :1])

    # Numbered so that neighbours are close, which keeps the normal equations in a narrow band.
    incidence = sparse.csr_matrix((np.ones(parts.size), (np.indices(parts.shape)[0].ravel(), parts.ravel())))
    order = reverse_cuthill_mckee((incidence.T @ incidence).tocsr(), symmetric_mode=True)
    return np.array(nodes)[order], np.argsort(order)[parts], weights / weights.sum(1, keepdims=True)
