"""Triangle meshes, and rays cast at them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray
    faces: np.ndarray
    """Anticlockwise seen from outside."""

    def face_normals(self) -> np.ndarray:
        """Their length is twice the face's area."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a)

    def normals(self) -> np.ndarray:
        corners, faces = self.faces.ravel(), self.face_normals().repeat(3, axis=0)
        total = np.stack([np.bincount(corners, axis, len(self.vertices)) for axis in faces.T], axis=-1)
        return total / (np.linalg.norm(total, axis=-1, keepdims=True) + 1e-20)

    def area(self) -> float:
        return float(np.linalg.norm(self.face_normals(), axis=-1).sum() / 2)

    def adjacency(self) -> sparse.csr_array:
        """Ones between the vertices that share an edge."""
        ends, count = (self.faces.ravel(), np.roll(self.faces, 1, axis=1).ravel()), len(self.vertices)
        directed = sparse.csr_array((np.ones(self.faces.size), ends), shape=(count, count))
        return ((directed + directed.T) > 0).astype(float)

    def averaging(self) -> sparse.csr_array:
        """The matrix that gives each vertex the mean of its neighbours."""
        adjacency = self.adjacency()
        return sparse.csr_array(sparse.diags(1 / adjacency.sum(1).clip(min=1)) @ adjacency)

    def relaxed(self, rounds: int) -> np.ndarray:
        """The vertices slid along the surface towards their neighbours, which evens out slivers."""
        vertices, averaging, normals = self.vertices, self.averaging(), self.normals()
        for _ in range(rounds):
            pull = 0.5 * (averaging @ vertices - vertices)
            vertices = vertices + pull - normals * (pull * normals).sum(-1, keepdims=True)
        return vertices

    def smoothed(self, rounds: int) -> "Mesh":
        """By Taubin's filter, which does not shrink."""
        vertices, averaging = self.vertices, self.averaging()
        for rate in (0.5, -0.53) * rounds:
            vertices = vertices + rate * (averaging @ vertices - vertices)
        return Mesh(vertices, self.faces)

    def keeping(self, kept: np.ndarray) -> "Mesh":
        """Without the other vertices and their faces."""
        return Mesh(self.vertices[kept], (np.cumsum(kept) - 1)[self.faces[kept[self.faces].all(1)]])


class RayCaster:
    def __init__(self, meshes: Iterable[Mesh], *, threads: int = 1) -> None:
        """`threads` 0 uses all cores."""
        import open3d

        self.threads = threads
        scene: Any = open3d.t.geometry.RaycastingScene(nthreads=threads)
        for mesh in meshes:
            scene.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
        self.scene = scene

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The triangle [n] nearest to each point, and the weights [n, 3] of its corners there."""
        found = self.scene.compute_closest_points(points.astype(np.float32), nthreads=self.threads)
        uv = found["primitive_uvs"].numpy()
        return found["primitive_ids"].numpy().astype(np.int32), np.column_stack([1 - uv.sum(1), uv])

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        """Open3D's answer for rays [n, 3]. `t_hit` counts lengths of the direction, and is infinite for a miss."""
        rays = np.hstack([np.broadcast_to(origins, directions.shape), directions]).astype(np.float32)
        return {name: values.numpy() for name, values in self.scene.cast_rays(rays, nthreads=self.threads).items()}
