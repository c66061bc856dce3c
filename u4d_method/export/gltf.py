"""The take as binary glTF, which has neither meshes that change their faces nor visibility.

An instance is therefore cut into pieces. Each is a mesh with a morph target a frame, scaled to nothing outside its
time. Arrays go to disk as they come, which the glTF libraries, holding the whole buffer in memory, cannot do.
"""

import json
import shutil
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from u4d_method.export.colours import linear
from u4d_method.export.instances import Instance, instances_of, spans, y_up
from u4d_method.export.reconstruction import Reconstruction, Surface

PIECE_FRAMES = 128
"""Every frame weighs every target of its piece, so pieces must be short. WebGL also promises only 256 targets."""
MAX_BYTES = 2**32 - 1
"""A .glb states its length in 32 bits."""

_VERTICES, _INDICES = 34962, 34963
_COMPONENT_TYPES = {"float32": 5126, "uint32": 5125}
_UNLIT = "KHR_materials_unlit"


@dataclass(frozen=True)
class _Piece:
    """Consecutive frames with the same faces."""

    first: int
    surfaces: list[Surface]
    shown: tuple[float, float]
    """From and until, in frames."""


def write_glb(reconstruction: Reconstruction, path: Path) -> None:
    """Beyond `MAX_BYTES` the arrays stay beside the file, as .bin."""
    arrays = path.with_suffix(".bin")
    with arrays.open("wb") as stream:
        document = _Document(stream, reconstruction).finished()
    size = arrays.stat().st_size
    is_whole = size + len(json.dumps(document)) + 100 <= MAX_BYTES
    if size:
        document["buffers"] = [{"byteLength": size} | ({} if is_whole else {"uri": arrays.name})]
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    head = struct.pack("<I4s", len(text), b"JSON") + text
    tail = struct.pack("<I4s", size, b"BIN") if size and is_whole else b""
    with path.open("wb") as file, arrays.open("rb") as source:
        file.write(struct.pack("<4sII", b"glTF", 2, 12 + len(head) + len(tail) + size * is_whole) + head + tail)
        if is_whole:
            shutil.copyfileobj(source, file)
    if is_whole:
        arrays.unlink()


def _pieces(reconstruction: Reconstruction, instance: Instance) -> Iterator[_Piece]:
    """Pieces take over halfway between frames, where rounding cannot show two or none at a frame."""
    for stay in spans(instance.frames):
        first, start = stay.start, stay.start - 0.5
        surfaces: list[Surface] = []
        for frame in stay:
            surface = reconstruction.surface(instance.id, frame)
            if surfaces and not np.array_equal(surface.mesh.faces, surfaces[0].mesh.faces):
                yield _Piece(first, surfaces, (start, frame - 0.5))
                first, start, surfaces = frame, frame - 0.5, []
            elif len(surfaces) == PIECE_FRAMES:  # The two share the step between them, so that motion stays smooth.
                yield _Piece(first, [*surfaces, surface], (start, frame - 0.5))
                first, start, surfaces = frame - 1, frame - 0.5, surfaces[-1:]
            surfaces.append(surface)
        yield _Piece(first, surfaces, (start, stay.stop - 0.5))


class _Document:
    """The JSON of a file whose arrays are written to `stream`."""

    def __init__(self, stream: BinaryIO, reconstruction: Reconstruction) -> None:
        self.stream, self.reconstruction = stream, reconstruction
        self.lists: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def finished(self) -> dict[str, Any]:
        children = [self._instance(instance) for instance in instances_of(self.reconstruction) if instance.frames]
        root = {"name": "take", "rotation": y_up(self.reconstruction).as_quat().tolist()}
        self._add("scenes", {"nodes": [self._add("nodes", root | ({"children": children} if children else {}))]})
        # The colours hold the recording's light already.
        matte = {"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {_UNLIT: {}}}
        self._add("materials", {"name": "vertex_colours", **matte})
        if "channels" in self.lists:
            self._add("animations", {"name": "take"} | {key: self.lists.pop(key) for key in ("channels", "samplers")})
        asset = {"version": "2.0", "generator": "nerfstudio-onthego"}
        return {"asset": asset, "extensionsUsed": [_UNLIT], "scene": 0, **self.lists}

    def _instance(self, instance: Instance) -> int:
        nodes = [self._piece(piece, instance.name) for piece in _pieces(self.reconstruction, instance)]
        node = nodes[0] if len(nodes) == 1 else self._add("nodes", {"children": nodes})
        self.lists["nodes"][node] |= {"name": instance.name, "extras": {"id": instance.id, "class": instance.category}}
        return node

    def _piece(self, piece: _Piece, owner: str) -> int:
        name, (start, end) = f"{owner}_{piece.first:06d}", piece.shown
        node = self._add("nodes", {"name": name, "mesh": self._mesh(piece, name)})
        if (count := len(piece.surfaces)) > 1:
            self._animate(node, "weights", piece.first + np.arange(count), np.eye(count)[:, 1:].ravel(), "LINEAR")
        scales = {0.0: float(start < 0), max(start, 0.0): 1.0}
        if end < self.reconstruction.frames - 1:
            scales[end] = 0.0
        if len(scales) > 1:
            self.lists["nodes"][node]["scale"] = [scales[0]] * 3
            self._animate(node, "scale", np.array(list(scales)), np.outer(list(scales.values()), np.ones(3)), "STEP")
        return node

    def _mesh(self, piece: _Piece, name: str) -> int:
        """Few programs morph colours, so each vertex keeps its mean."""
        base, *later = (surface.mesh for surface in piece.surfaces)
        colours = sum(surface.colours / len(piece.surfaces) for surface in piece.surfaces)
        attributes = {"POSITION": base.vertices, "COLOR_0": linear(np.rint(colours).astype(np.uint8))}
        primitive: dict[str, Any] = {
            "attributes": {key: self._accessor(values, _VERTICES) for key, values in attributes.items()},
            "indices": self._accessor(base.faces.ravel(), _INDICES),
            "material": 0,
        }
        mesh: dict[str, Any] = {"name": name, "primitives": [primitive]}
        if later:
            steps = (other.vertices - base.vertices for other in later)
            primitive["targets"] = [{"POSITION": self._accessor(step, _VERTICES)} for step in steps]
            mesh["extras"] = {"targetNames": [f"{piece.first + 1 + index:06d}" for index in range(len(later))]}
        return self._add("meshes", mesh)

    def _animate(self, node: int, path: str, frames: np.ndarray, values: np.ndarray, interpolation: str) -> None:
        seconds = self._accessor(frames / self.reconstruction.scene["frame_rate"])
        sampler = {"input": seconds, "output": self._accessor(values), "interpolation": interpolation}
        self._add("channels", {"sampler": self._add("samplers", sampler), "target": {"node": node, "path": path}})

    def _accessor(self, values: np.ndarray, target: int | None = None) -> int:
        """For scalars [n] or vectors [n, 3]."""
        values = np.ascontiguousarray(values, "<u4" if target == _INDICES else "<f4")
        view = {"buffer": 0, "byteOffset": self.stream.tell(), "byteLength": self.stream.write(values.data)}
        columns = np.ascontiguousarray(values.reshape(len(values), -1).T)  # numpy reduces long rows far faster.
        accessor = {
            "bufferView": self._add("bufferViews", view | ({"target": target} if target else {})),
            "componentType": _COMPONENT_TYPES[values.dtype.name],
            "type": "VEC3" if values.ndim == 2 else "SCALAR",
            "count": len(values),
            "min": columns.min(1).tolist(),
            "max": columns.max(1).tolist(),
        }
        return self._add("accessors", accessor)

    def _add(self, kind: str, item: dict[str, Any]) -> int:
        self.lists[kind].append(item)
        return len(self.lists[kind]) - 1
