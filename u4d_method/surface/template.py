"""A key frame's mesh, carried from frame to frame. Each frame's outlines place it and teach it more of its shape."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from u4d_method.priors.body import Actor
from u4d_method.surface.fusion import Cloud
from u4d_method.surface.graph import Graph
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.observation import Observation
from u4d_method.surface.outlines import Outline, find_contacts
from u4d_method.tracks.deformation import Deformation, Goal

_SAMPLES = 2000
_STIFFNESS, _FLOW_WEIGHT, _CLOUD_WEIGHT = 0.5, 0.4, 0.3
"""Against 1 for a contact with an outline."""
_SCALES = (0.04, 0.025, 0.015, 0.015)
"""Metres by which a match may be off, in each round of the fit."""
_LASTING_DOUBT, _PASSING_DOUBT = 0.5, 0.1
"""The contacts a vertex at which half of a gap is closed, in the shape at rest and in one frame's mesh."""
_MEMORY = 0.95
"""The share of the evidence that outlasts a frame: clothes shift."""
_SPREAD = 6
"""Rounds of averaging over neighbours, by which a contact reaches some 3 cm."""
_NORMAL_LENGTH = 0.035
"""Metres that a unit of difference between normals counts for when matching, so that facing sides are not confused."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    rest: Mesh
    graph: Graph
    averaging: sparse.csr_array
    evidence: np.ndarray
    """By vertex: how much the outlines have said of its place in `rest`."""
    pose: Deformation
    mesh: Mesh
    """As it is now: posed, and laid onto the frame's outlines."""

    @classmethod
    def of(cls, mesh: Mesh, actor: Actor, frame: int, outlines: list[Outline]) -> Self:
        graph, evidence = Graph.of(mesh, actor, frame), np.zeros(len(mesh.vertices))
        pose = Deformation.identity(mesh.vertices[graph.nodes])
        untaught = cls(rest=mesh, graph=graph, averaging=mesh.averaging(), evidence=evidence, pose=pose, mesh=mesh)
        return untaught._taught(pose, mesh.normals(), outlines)

    def carried(self, source: Cloud, target: Observation, bones: np.ndarray) -> Self:
        """Moved on by the motion of the `source` points that it lies on, then fitted to the `target`."""
        some = np.random.default_rng(0).permutation(len(self.rest.vertices))[:_SAMPLES]
        whole, rest_normals = self.graph.binding(self.rest.vertices), self.rest.normals()
        binding, pose, links = whole[some], self.pose, self.graph.links(self.pose.centres, _STIFFNESS)
        here = _oriented(self.mesh.vertices[some], pose.turn(binding, rest_normals[some]))
        distance, match = _index(source).query(here)
        flow = Goal.at(binding, pose.move(binding) + source.motion[match], _FLOW_WEIGHT * _trust(distance, 0.03))
        pose = pose.step([flow, links])

        cloud, index = target.cloud, _index(target.cloud)
        for number, scale in enumerate(_SCALES):
            vertices, normals = pose.move(whole), pose.turn(whole, rest_normals)
            rims = find_contacts(target.outlines, vertices, normals)
            if number < 2:  # Later steps are too small to change the matches.
                distance, onto = index.query(_oriented(vertices[some], normals[some]))
            goals = [
                Goal.on_planes(whole[rims.vertex], rims.origins, rims.normals, _trust(rims.distance, scale)),
                Goal.on_planes(
                    binding, cloud.points[onto], cloud.normals[onto], _CLOUD_WEIGHT * _trust(distance, scale)
                ),
                self.graph.tethers(pose, bones),
            ]
            pose = pose.step([*goals, pose.soften(flow, 0.01), links])
        return self._taught(pose, rest_normals, target.outlines)

    def _taught(self, pose: Deformation, rest_normals: np.ndarray, outlines: list[Outline]) -> Self:
        """What the pose leaves between the rims and the outlines goes into this frame's mesh, and partly into all."""
        whole = self.graph.binding(self.rest.vertices)
        vertices, normals = pose.move(whole), pose.turn(whole, rest_normals)
        rims = find_contacts(outlines, vertices, normals)
        weight = _trust(rims.distance, 0.02) ** 2
        gaps = rims.gaps(vertices) * np.einsum("ni,ni->n", rims.normals, normals[rims.vertex])
        sums = np.column_stack([np.bincount(rims.vertex, values, len(vertices)) for values in (weight * gaps, weight)])
        for _ in range(_SPREAD):
            sums = self.averaging @ sums
        total, weight = sums.T
        evidence = _MEMORY * self.evidence + weight
        lasting = total / (evidence + _LASTING_DOUBT)
        passing = lasting + (total - lasting * weight) / (weight + _PASSING_DOUBT)
        return replace(
            self,
            rest=replace(self.rest, vertices=self.rest.vertices + lasting[:, None] * rest_normals),
            evidence=evidence,
            pose=pose,
            mesh=replace(self.rest, vertices=vertices + passing[:, None] * normals),
        )


def _trust(distance: np.ndarray, scale: float) -> np.ndarray:
    return 1 / (1 + (distance / scale) ** 2)


def _oriented(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return np.hstack([points, _NORMAL_LENGTH * normals])


def _index(cloud: Cloud) -> KDTree:
    return KDTree(_oriented(cloud.points, cloud.normals), balanced_tree=False, compact_nodes=False)
