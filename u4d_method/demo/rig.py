"""The demo scene, recorded in EasyMocap's layout, with priors as rough as a user's."""

import json
from pathlib import Path

import av
import cv2
import numpy as np

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.files import atomic_path
from nerfstudio_onthego.core.images import write_png
from u4d_method.demo.scene import FRAME_RATE, Scene, ring_of_cameras
from u4d_method.rig.pictures import warp

_MASK_EVERY = 3


def write_rig(folder: Path, *, frames: int, cameras: int = 6, width: int = 400, height: int = 320) -> None:
    scene, ring, random = Scene(frames), ring_of_cameras(cameras, width, height), np.random.default_rng(0)
    sights = [scene.see(ring, frame) for frame in range(frames)]
    named = {f"cam{view}": camera for view, camera in enumerate(ring)}
    with atomic_path(folder) as root:
        (root / "videos").mkdir(parents=True)
        write_calibration(root, named)
        for view, (name, camera) in enumerate(named.items()):
            write_video(root / "videos" / f"{name}.mp4", [seen[view].image for seen in sights])
            (root / "keypoints" / name).mkdir(parents=True)
            for frame, seen in enumerate(sights):
                people = []
                for person in random.permutation(2):
                    pixels = camera.project(scene.actors[person].joints[frame])[0] - 0.5
                    joints = np.column_stack([random.normal(pixels, height / 200), np.full(17, 0.9)])
                    people.append({"pose_keypoints_2d": joints.round(2).ravel().tolist()})
                (root / "keypoints" / name / f"{frame:06d}_keypoints.json").write_text(json.dumps({"people": people}))
                if frame % _MASK_EVERY == 0 or frame == frames - 1:
                    write_png(root / "masks" / name / f"{frame:06d}.png", _roughen(seen[view].labels, random))


def write_calibration(folder: Path, cameras: dict[str, Camera]) -> None:
    intrinsics, extrinsics = (cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY) for _ in "ie")
    for name, camera in cameras.items():
        intrinsics.write(f"K_{name}", camera.lens.matrix - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
        intrinsics.write(f"dist_{name}", np.array([camera.lens.distortion]))
        extrinsics.write(f"R_{name}", cv2.Rodrigues(camera.from_world[:3, :3])[0])
        extrinsics.write(f"T_{name}", camera.from_world[:3, 3:])
    (folder / "intri.yml").write_text(intrinsics.releaseAndGetString())
    (folder / "extri.yml").write_text(extrinsics.releaseAndGetString())


def write_video(path: Path, images: list[np.ndarray], frame_rate: int = FRAME_RATE) -> None:
    with av.open(str(path), "w") as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream("h264", frame_rate, {"crf": "14", "threads": "1"}, width=width, height=height)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def _roughen(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """With wobbly outlines, and numbers that differ from image to image."""
    wobble = cv2.resize(random.normal(0, len(labels) / 200, (20, 20, 2)).astype(np.float32), labels.shape[::-1])
    return np.array([0, *random.permutation(3) + 1], np.uint8)[warp(labels, np.rint(wobble))]
