"""Meshes, masks, depth and flow in the formats of docs/rigs.md."""

import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path
from u4d_method.export.reconstruction import Reconstruction, Surface
from u4d_method.joint.answer import Answer
from u4d_method.rig.pictures import corner, extend, window
from u4d_method.rig.projection import centres, nearest
from u4d_method.workers import run_jobs

_FOLDERS = ("meshes", "masks", "depth", "flow")
_UINT16_MAX = 65535


def export(reconstruction: Reconstruction, folder: Path, *, workers: int = 0) -> None:
    """An earlier export in `folder` is replaced, so that none of its frames or instances stay behind."""
    scene = folder / "scene.json"
    is_ours = scene.is_file() and b'"metres_per_calibration_unit"' in scene.read_bytes()
    taken = [name for name in (*_FOLDERS, scene.name) if (folder / name).exists()]
    if (taken and not is_ours) or folder.resolve().is_relative_to(reconstruction.folder.resolve()):
        raise InputError(f"{folder} holds files that are not from an export. Choose another --output-dir.")
    with atomic_path(scene) as new_scene:
        staging, views = new_scene.parent, range(len(reconstruction.names))
        shutil.copyfile(reconstruction.scene_path, new_scene)
        jobs = [partial(_write_meshes, reconstruction, staging)]
        run_jobs(jobs + [partial(_write_view, reconstruction, v, staging) for v in views], "Exporting", workers=workers)
        for name in _FOLDERS:
            if (folder / name).exists():
                (folder / name).rename(staging / f"old-{name}")
            (staging / name).rename(folder / name)


def enlarge(answer: Answer, shape: tuple[int, int]) -> Answer:
    """At the input's size, with smooth outlines, and each pixel's depth and flow from its own instance."""
    if answer.labels.shape == shape:
        return answer
    large, scale = Answer.empty(shape), np.divide(shape[::-1], answer.labels.shape[::-1]).astype(np.float32)
    ids, best = np.union1d(answer.labels, [0]), np.zeros(shape, np.uint8)
    for label in ids:
        share = cv2.resize((answer.labels == label) * np.uint8(255), shape[::-1])
        large.labels[share > best] = label
        np.maximum(best, share, out=best)
    for label in ids[1:]:
        own, box = large.labels == label, window(answer.labels == label, 1)
        values = extend(np.dstack([answer.depth[box], answer.flow[box]]), answer.labels[box] == label)
        found = nearest(values, centres(own) / scale - corner(box))
        large.depth[own], large.flow[own] = found[:, 0], found[:, 1:] * scale
    return large


def _write_view(reconstruction: Reconstruction, view: int, folder: Path) -> None:
    def write(kind: str, frame: int, pixels: np.ndarray) -> None:
        path = folder / kind / reconstruction.names[view] / f"{frame:06d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())  # Pillow cannot write 16-bit colour.

    for frame in range(reconstruction.frames):
        lens = reconstruction.camera(view, frame).lens
        answer = enlarge(reconstruction.answer(view, frame), (lens.height, lens.width))
        millimetres, on = np.rint(1000 * answer.depth), answer.labels > 0
        write("masks", frame, answer.labels)
        write(
            "depth", frame, np.where((millimetres > 0) & (millimetres <= _UINT16_MAX), millimetres, 0).astype(np.uint16)
        )
        if frame + 1 < reconstruction.frames:
            valid_v_u = np.full((*on.shape, 3), 32768, np.uint16)
            valid_v_u[..., 0] = on
            valid_v_u[on, 1:] = np.rint(64 * answer.flow[on][:, ::-1] + 32768).clip(0, _UINT16_MAX)
            write("flow", frame, valid_v_u)


def _write_meshes(reconstruction: Reconstruction, folder: Path) -> None:
    (folder / "meshes").mkdir()
    for frame in range(reconstruction.frames):
        for surface in reconstruction.surfaces(frame):
            path = folder / "meshes" / str(surface.id) / f"{frame:06d}.ply"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(_ply(surface))


def _ply(surface: Surface) -> bytes:
    from trimesh import Trimesh

    mesh = Trimesh(surface.mesh.vertices, surface.mesh.faces, vertex_colors=surface.colours, process=False)
    return bytes(mesh.export(file_type="ply"))  # type: ignore[arg-type]
