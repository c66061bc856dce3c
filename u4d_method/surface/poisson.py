"""Oriented points to a closed mesh."""

import numpy as np

from u4d_method.surface.fusion import Cloud
from u4d_method.surface.mesh import Mesh
from u4d_method.surface.volume import without_crumbs

_MARGIN = 1.3
"""Open3D leaves the surface open where it comes near its cube."""


def reconstruct(cloud: Cloud, depth: int) -> Mesh:
    """Screened Poisson reconstruction in an octree of that depth."""
    import open3d

    points = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud.points.astype(float)))
    points.normals = open3d.utility.Vector3dVector(cloud.normals.astype(float))
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        found, _ = open3d.geometry.TriangleMesh.create_from_point_cloud_poisson(
            points, depth=depth, scale=_MARGIN, n_threads=1
        )
    mesh = without_crumbs(Mesh(np.asarray(found.vertices), np.asarray(found.triangles)))
    return Mesh(mesh.relaxed(3), mesh.faces)
