"""A key frame's mesh with a deformation graph, which carries it from frame to frame."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from u4d_method.priors.body import Actor
from u4d_method.surface.fusion import Cloud
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.poisson import reconstruct
from u4d_method.tracks.deformation import Binding, Deformation, Goal

_NODES = 260
_NODES_A_VERTEX = 4
_SAMPLES = 2500
_STIFFNESS = 0.5
_FLOW_WEIGHT = 0.5
_NORMAL_LENGTH = 0.035
"""Metres that a unit of difference between normals counts for when matching, so that facing sides are not confused."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    rest: Mesh
    averaging: sparse.csr_array
    binding: Binding
    links: Goal
    bone: np.ndarray
    """For each node, the nearest bone."""
    along: np.ndarray
    """For each node, where on that bone it sits."""
    standoff: np.ndarray
    """For each node, how far from there."""
    pose: Deformation
    mesh: Mesh
    """As it is now: posed, and laid onto the frame's surface."""

    @classmethod
    def of(cls, cloud: Cloud, actor: Actor, frame: int) -> Self:
        mesh = reconstruct(cloud, depth=7 if actor.is_person else 5)
        nodes, binding = _bind(mesh, _NODES if actor.is_person else _NODES // 8)
        pairs = np.unique(np.sort(np.concatenate([binding.parts[:, [0, k]] for k in (1, 2)]), axis=1), axis=0)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        links = Goal.at(Binding.difference(nodes[pairs.T].reshape(-1, 3), np.tile(pairs, (2, 1))), 0.0, _STIFFNESS)
        start, end = actor.bones(frame).swapaxes(0, 1)
        offsets, axes = nodes[:, None] - start, end - start
        along = ((offsets * axes).sum(-1) / ((axes**2).sum(-1) + 1e-12)).clip(0, 1)
        standoff = np.linalg.norm(offsets - along[..., None] * axes, axis=-1)
        nearest = np.arange(len(nodes)), (standoff - actor.radii).argmin(1)
        averaging = mesh.averaging()
        return cls(
            rest=mesh,
            averaging=averaging,
            binding=binding,
            links=links,
            bone=nearest[1],
            along=along[nearest],
            standoff=standoff[nearest],
            pose=Deformation.identity(nodes),
            mesh=_laid_onto(mesh, averaging, cloud),
        )

    def carried(self, source: Cloud, motion: np.ndarray, target: Cloud, bones: np.ndarray) -> Self:
        """Moved on by the `motion` of the `source` points that it lies on, then fitted to the `target` surface."""
        some = np.random.default_rng(0).permutation(len(self.rest.vertices))[:_SAMPLES]
        binding, pose = self.binding[some], self.pose
        distance, match = _match(source.points, source.normals, self.mesh.vertices[some], self.mesh.normals()[some])
        flow = Goal.at(binding, pose.move(binding) + motion[match], _FLOW_WEIGHT * _trust(distance, 0.03))
        pose = pose.step([flow, self.links])
        pose = pose.step([pose.soften(flow, 0.01), self.links])

        wanted = np.random.default_rng(1).permutation(len(target.points))[:_SAMPLES]
        points, normals = target.points[wanted], target.normals[wanted]
        for scale in (0.04, 0.025, 0.02):
            posed = Mesh(pose.move(self.binding), self.rest.faces)
            own_normals = posed.normals()
            there, onto = _match(target.points, target.normals, posed.vertices[some], own_normals[some])
            back, vertex = _match(posed.vertices, own_normals, points, normals)
            goals = [
                _on_planes(binding, target.points[onto], target.normals[onto], _trust(there, scale)),
                _on_planes(self.binding[vertex], points, normals, _trust(back, 2 * scale)),
                self._tethers(pose, bones),
            ]
            pose = pose.step([*goals, pose.soften(flow, 0.01), self.links])
        return replace(
            self,
            pose=pose,
            mesh=_laid_onto(replace(self.rest, vertices=pose.move(self.binding)), self.averaging, target),
        )

    def _tethers(self, pose: Deformation, bones: np.ndarray) -> Goal:
        """Pull back the nodes that have strayed from their bone, so that a limb that was lost is found again."""
        start, end = bones[self.bone].swapaxes(0, 1)
        root = start + self.along[:, None] * (end - start)
        reach = np.linalg.norm(pose.places - root, axis=-1) + 1e-9
        excess = (reach - self.standoff - 0.05).clip(min=0)
        target = pose.places + (root - pose.places) * (excess / reach)[:, None]
        return Goal.at(Binding.rigid(pose.centres, np.arange(len(root))), target, (excess > 0) * 1.0)


def _laid_onto(mesh: Mesh, averaging: sparse.csr_array, cloud: Cloud) -> Mesh:
    """Detail finer than the graph. It is not kept for the next frame, so its errors do not add up."""
    for _ in range(2):
        distance, match = _match(cloud.points, cloud.normals, mesh.vertices, mesh.normals())
        normals = cloud.normals[match]
        shift = normals * ((cloud.points[match] - mesh.vertices) * normals).sum(-1, keepdims=True)
        weighted = np.column_stack([shift, np.ones(len(shift))]) * _trust(distance, 0.04)[:, None] ** 2
        for _ in range(3):
            weighted = averaging @ weighted
        mesh = Mesh(mesh.vertices + weighted[:, :3] / (weighted[:, 3:] + 0.05), mesh.faces)
    return mesh


def _bind(mesh: Mesh, count: int) -> tuple[np.ndarray, Binding]:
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
    return mesh.vertices[nodes], Binding(mesh.vertices, parts, weights / weights.sum(1, keepdims=True))


def _match(
    points: np.ndarray, normals: np.ndarray, queries: np.ndarray, query_normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    tree = KDTree(np.hstack([points, _NORMAL_LENGTH * normals]), balanced_tree=False)
    return tree.query(np.hstack([queries, _NORMAL_LENGTH * query_normals]))


def _trust(distance: np.ndarray, scale: float) -> np.ndarray:
    return 1 / (1 + (distance / scale) ** 2)


def _on_planes(binding: Binding, points: np.ndarray, normals: np.ndarray, weight: np.ndarray) -> Goal:
    return Goal(binding, points, weight[:, None, None] * normals[:, :, None] * normals[:, None, :])
