"""`u4d export`: everything that docs/u4d-outputs.md lists."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from trimesh import Trimesh

from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.exports import replacing
from nerfstudio_onthego.core.files import read_json
from u4d_method.export.agreement import Agreement, count_pixels, drawn_labels
from u4d_method.export.gltf import write_glb
from u4d_method.export.png import encode_png
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.export.render import Renderer
from u4d_method.export.report import build_report
from u4d_method.export.usd import write_usd
from u4d_method.joint.answer import Answer
from u4d_method.rig.pictures import extend, window

_SCENE = "scene.json"
_SINCE_FIRST_FORMAT = ("correspondence", "scene.usdc", "scene.glb", "scene.bin", "report.html")
_SUFFIXES = {"meshes": ".ply", "correspondence": ".npz", "masks": ".png", "depth": ".png", "flow": ".png"}
_UINT16_MAX = 65535
_NO_FLOW = 32768
_MOST_THREADS = 8
"""More would only wait for the interpreter."""


def export(reconstruction: Reconstruction, folder: Path, *, title: str = "U4D", workers: int = 0) -> None:
    """An earlier export in `folder` is replaced, so that none of its frames or instances stay behind."""
    scene, renderer = reconstruction.scene, Renderer(reconstruction)
    links = [_name("correspondence", one.id, frame) for one in renderer.instances for frame in one.frames]
    names = [*_first_format(scene), *_SINCE_FIRST_FORMAT, *links]
    with replacing(folder, names, unlisted=_left_by_first_release(folder)) as staging:
        shutil.copyfile(reconstruction.scene_path, staging / _SCENE)
        threads = ThreadPoolExecutor(workers or min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            animations = [
                threads.submit(write, reconstruction, staging / name)
                for write, name in ((write_usd, "scene.usdc"), (write_glb, "scene.glb"))
            ]
            frames = threads.map(partial(_write_frame, renderer, staging), range(reconstruction.frames))
            agreement = Agreement.stacked(list(track(frames, "Exporting", total=reconstruction.frames)))
            build_report(renderer, agreement, title, threads).write(staging / "report.html")
            for animation in animations:
                animation.result()
        finally:
            threads.shutdown(cancel_futures=True)


def _name(kind: str, owner: object, frame: int) -> str:
    return f"{kind}/{owner}/{frame:06d}{_SUFFIXES[kind]}"


def _first_format(scene: dict[str, Any]) -> list[str]:
    """The files that every release writes for a scene."""
    counts = {"masks": scene["frames"], "depth": scene["frames"], "flow": scene["frames"] - 1}
    meshes = (_name("meshes", one["id"], frame) for one in scene["instances"] for frame in one["frames"])
    maps = (_name(kind, name, frame) for kind in counts for name in scene["cameras"] for frame in range(counts[kind]))
    return [_SCENE, *meshes, *maps]


def _left_by_first_release(folder: Path) -> list[str]:
    """Version 0.1 left no manifest, but its scene.json tells what it wrote. A run's own has views/ beside it."""
    with suppress(InputError, KeyError, TypeError):
        scene = read_json(folder / _SCENE)
        if "metres_per_calibration_unit" in scene and not (folder / "views").exists():
            return _first_format(scene)
    return []


def enlarge(answer: Answer, shape: tuple[int, int]) -> Answer:
    """At the input's size, with smooth outlines, and each pixel's depth and flow from its own instance."""
    if answer.labels.shape == shape:
        return answer
    large, scale = Answer.empty(shape), np.divide(shape[::-1], answer.labels.shape[::-1]).astype(np.float32)
    best = cv2.resize((answer.labels == 0) * np.uint8(255), shape[::-1])
    ids, places = np.flatnonzero(np.bincount(answer.labels[answer.labels > 0])), []
    for label in ids:
        share = cv2.resize((answer.labels == label) * np.uint8(255), shape[::-1])
        places.append(place := window(share))
        np.copyto(large.labels[place], np.uint8(label), where=share[place] > best[place])
        np.maximum(best[place], share[place], out=best[place])
    for label, place in zip(ids, places, strict=True):
        box, own = window(answer.labels == label, 1), large.labels[place] == label
        values = extend(np.dstack([answer.depth[box], answer.flow[box]]), answer.labels[box] == label)
        # The small picture's pixel under each of the large one's rows and columns.
        x, y = (
            ((np.arange(to.start, to.stop) + 0.5) / factor).astype(int) - source.start
            for to, source, factor in zip(place[::-1], box[::-1], scale, strict=True)
        )
        found = (values * [1, *scale]).astype(np.float32).take(y, 0, mode="clip").take(x, 1, mode="clip")
        np.copyto(large.depth[place], found[..., 0], where=own)
        for axis in range(2):
            np.copyto(large.flow[place][..., axis], found[..., 1 + axis], where=own)
    return large


def _write_frame(renderer: Renderer, folder: Path, frame: int) -> Agreement:
    def place(kind: str, owner: object) -> Path:
        path = folder / _name(kind, owner, frame)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    reconstruction, tableau, counts = renderer.reconstruction, renderer.at(frame), []
    for surface in tableau.surfaces:
        mesh = Trimesh(surface.mesh.vertices, surface.mesh.faces, vertex_colors=surface.colours, process=False)
        mesh.export(place("meshes", surface.id))
        if links := reconstruction.correspondence(surface.id, frame):
            np.savez(place("correspondence", surface.id), triangles=links[0], weights=links[1])
    for view, name in enumerate(reconstruction.names):
        answer, lens = reconstruction.answer(view, frame), reconstruction.camera(view, frame).lens
        counts.append(count_pixels(answer.labels, drawn_labels(tableau, view, answer.labels.shape)))
        for kind, pixels in _pictures(enlarge(answer, (lens.height, lens.width))).items():
            if kind != "flow" or frame + 1 < reconstruction.frames:
                place(kind, name).write_bytes(encode_png(pixels))
    return Agreement.of(tableau, counts)


def _pictures(answer: Answer) -> dict[str, np.ndarray]:
    shape, on = answer.labels.shape, np.flatnonzero(answer.labels > 0)
    depth, flow = np.zeros(answer.labels.size, ">u2"), np.empty((*shape, 3), ">u2")
    millimetres = np.rint(1000 * answer.depth.ravel()[on])
    depth[on] = np.where((millimetres > 0) & (millimetres <= _UINT16_MAX), millimetres, 0)
    flow[:] = np.tile(np.array([_NO_FLOW, _NO_FLOW, 0], flow.dtype), (shape[1], 1))
    steps = np.rint(64 * answer.flow.reshape(-1, 2).take(on, axis=0) + _NO_FLOW).clip(0, _UINT16_MAX)
    for channel, values in enumerate([*steps.T, 1]):
        flow.reshape(-1, 3)[on, channel] = values
    return {"masks": answer.labels, "depth": depth.reshape(shape), "flow": flow}
