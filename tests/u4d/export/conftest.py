"""A stored take with everything that is hard to export, written in the first stored format."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import trimesh
from PIL import Image

from u4d_method.demo.scene import ring_of_cameras
from u4d_method.export import gltf, usd
from u4d_method.export.files import export
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.joint.answer import Answer
from u4d_method.priors.body import JOINT_NAMES
from u4d_method.surface.mesh import Mesh, RayCaster

FRAMES = 12
INSTANCES = {
    1: ("person", list(range(FRAMES)), [0, 2, 5, 7]),
    2: ("3d <b>ball</b>", [2, 3, 4, 7, 9, 10, 11], [2, 7, 9]),
    5: ("person", [0, 1, 2], [0]),
}
"""Class, frames and key frames."""
CAMERAS = ["cam0", "<img src=x onerror=alert(1)>", "café & {{7*7}}"]


def ball(instance, frame):
    """All rise at 1 m/s. The first renumbers its vertices at frame 5, and has more from frame 7."""
    sphere = trimesh.creation.icosphere(3 if instance == 1 and frame >= 7 else 2, radius=0.4)
    vertices, faces = sphere.vertices, sphere.faces
    if instance == 1 and frame in (5, 6):
        vertices, faces = vertices[::-1], len(vertices) - 1 - faces
    centre = np.array([np.cos(instance * 2), np.sin(instance * 2), 1.2]) * 0.6 + [0, 0, frame / 25]
    return (vertices + centre).astype(np.float32), faces.astype(np.int32), (128 + 300 * vertices).astype(np.uint8)


@pytest.fixture(scope="session")
def store_take():
    def store(folder, *, instances=INSTANCES, frames=FRAMES, spoil=lambda labels, view, frame: labels):
        cameras, described = ring_of_cameras(len(CAMERAS), 128, 96), []
        for instance, (category, present, keys) in instances.items():
            (folder / f"meshes/{instance}").mkdir(parents=True)
            names, joints = JOINT_NAMES if category == "person" else ["centre"], []
            for frame in present:
                vertices, faces, colours = ball(instance, frame)
                np.savez(folder / f"meshes/{instance}/{frame:06d}.npz", vertices=vertices, faces=faces, colours=colours)
                joints.append(((vertices[: len(names)] + vertices.mean(0)) / 2).tolist())
            described.append(
                {"id": instance, "class": category, "frames": present, "key_frames": keys}
                | {"joint_names": names, "joints": joints}
            )
        for frame in range(frames):
            ids = [instance for instance, (_, present, _) in instances.items() if frame in present]
            caster = RayCaster(Mesh(*ball(instance, frame)[:2]) for instance in ids)
            for view, (name, camera) in enumerate(zip(CAMERAS, cameras, strict=True)):
                pixels = camera.lens.pixel_centres()
                directions = camera.directions(pixels)
                found = caster.cast(camera.centre, directions.reshape(-1, 3))
                labels = np.array([*ids, 0], np.uint8)[found["geometry_ids"].clip(max=len(ids))].reshape(96, 128)
                depth = np.nan_to_num(found["t_hit"], posinf=1).reshape(labels.shape)
                flow = camera.project(camera.centre + directions * depth[..., None] + [0, 0, 1 / 25])[0] - pixels
                (folder / "views" / name).mkdir(parents=True, exist_ok=True)
                Answer(spoil(labels, view, frame), depth, flow).save(folder / f"views/{name}/{frame:06d}.npz")
                Image.fromarray(40 * labels).convert("RGB").save(folder / f"views/{name}/{frame:06d}.jpg")
        scene = {"format_version": 1, "frames": frames, "frame_rate": 25.0, "metres_per_calibration_unit": 1.0}
        scene |= {"up": [0.36, 0.48, 0.8], "cameras": CAMERAS, "principal_point_shifts": [[0, 0]] * len(CAMERAS)}
        scene |= {
            "key_frames": sorted({key for *_, keys in instances.values() for key in keys}),
            "instances": described,
        }
        (folder / "scene.json").write_text(json.dumps(scene))
        (folder / "cameras.json").write_text(json.dumps([[(asdict(c.lens), c.to_world.tolist())] for c in cameras]))
        return Reconstruction(folder)

    return store


@pytest.fixture(scope="session")
def take(store_take, tmp_path_factory):
    return store_take(tmp_path_factory.mktemp("take"))


@pytest.fixture(scope="session")
def take_export(take, tmp_path_factory):
    """As if the take were long."""
    folder = tmp_path_factory.mktemp("export")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gltf, "PIECE_FRAMES", 3)
        patch.setattr(usd, "_SAVE_EVERY", 400)
        export(take, folder, title="<script>rig</script>")
    return folder
