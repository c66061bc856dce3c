"""Renders and the mesh of a trained model, as plain arrays."""

import math
from dataclasses import replace

import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.field.space import FAR
from nerfstudio_onthego.mesh.records import Mesh, Render
from nerfstudio_onthego.plugin.dataparser import CaptureParser
from nerfstudio_onthego.plugin.static_model import StaticModel

_MESH_PIXELS = {"cpu": 80_000, "cuda": 250_000}
"""The most pixels in a render for the mesh."""
_NOTHING = FAR / 10
"""Models put a miss at FAR, along the ray or along the axis."""


def render(model: StaticModel, camera: Camera) -> Render:
    """Through a camera in the scene's frame, with the photos' mean exposure."""
    rgb, depth = (values.numpy(force=True) for values in model.draw(camera))
    depth = np.where(depth < _NOTHING, depth, np.inf).astype(np.float32)
    return Render(camera=camera, rgb=(255 * rgb).round().astype(np.uint8), depth=depth)


def mesh_renders(model: StaticModel, parser: CaptureParser) -> list[Render]:
    from nerfstudio_onthego.mesh.surface import MAX_RENDERS

    photos, renders = parser.capture.train, []
    for index in track(np.unique(np.linspace(0, len(photos) - 1, MAX_RENDERS).round().astype(int)), "Rendering depth"):
        camera = photos[index].camera
        lens = replace(camera.lens, distortion=(), fisheye=False, octic=0.0)
        scale = min(1.0, math.sqrt(_MESH_PIXELS[model.device.type] / (lens.width * lens.height)))
        lens = lens.resized(math.ceil(scale * lens.width), math.ceil(scale * lens.height))
        renders.append(render(model, Camera(lens, camera.to_world)))
    return renders


def extract_mesh(model: StaticModel, parser: CaptureParser) -> Mesh:
    """In the capture's own frame."""
    from nerfstudio_onthego.mesh.surface import build_mesh

    if (mesh := build_mesh(mesh_renders(model, parser))) is None:
        raise InputError(
            f"The model of {parser.config.data} shows no surface to mesh. Check the poses, or train longer."
        )
    return replace(mesh, vertices=parser.frame.world_points(mesh.vertices))
