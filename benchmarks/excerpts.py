"""Smaller or flawed copies of a test rig with fixed cameras, each with its part of the truth."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.files import atomic_path
from u4d_method.demo.rig import write_calibration
from u4d_method.priors.body import MIRRORED
from u4d_method.priors.supplied import find_keypoints, read_keypoints
from u4d_method.rig.reader import read_rig
from u4d_method.rig.recordings import decode


def write_excerpt(source: Path, folder: Path, views: Sequence[int], frames: range, *, flawed: bool = False) -> Path:
    """With `flawed`, the first camera is two degrees off, and a third of the images each lack or mirror a person."""
    if folder.exists():
        return folder
    rig, random, cameras = read_rig(source), np.random.default_rng(0), {}
    keypoints = find_keypoints(rig)
    assert keypoints is not None
    with atomic_path(folder) as root:
        for view in views:
            feed = rig.feeds[view]
            cameras[feed.name] = camera = feed.cameras[0]
            for kind in ("images", "keypoints"):
                (root / kind / feed.name).mkdir(parents=True)
            images = islice(decode(feed, (camera.lens.width, camera.lens.height)), frames.start, frames.stop)
            for number, (frame, image) in enumerate(zip(frames, images, strict=True)):
                Image.fromarray(image).save(root / f"images/{feed.name}/{number:06d}.png", compress_level=1)
                people = random.permutation(read_keypoints(keypoints[view][frame]) - (0.5, 0.5, 0))
                if flawed:
                    people = (people[1:], people[:, MIRRORED], people)[(view + frame) % 3]
                listed = [{"pose_keypoints_2d": joints.ravel().tolist()} for joints in people]
                (root / f"keypoints/{feed.name}/{number:06d}.json").write_text(json.dumps({"people": listed}))
        if flawed:
            name, turn = next(iter(cameras)), np.eye(4)
            turn[:3, :3] = Rotation.from_rotvec([1.2, 1.6, 0], degrees=True).as_matrix()
            cameras[name] = Camera(cameras[name].lens, cameras[name].to_world @ turn)
        write_calibration(root, cameras)
        _cut_truth(source / "truth/scene.npz", root / "truth/scene.npz", list(views), frames)
    return folder


def _cut_truth(source: Path, target: Path, views: list[int], frames: range) -> None:
    truth = dict(np.load(source))
    truth |= {name: truth[name][views] for name in ("names", "K", "distortion")}
    truth |= {"w2c": truth["w2c"][views][:, frames], "joints": truth["joints"][frames]}
    for name in (name for name in truth if name.startswith("steps_")):
        truth[name] = np.diff(truth[name].cumsum(-1)[..., frames], prepend=0)
    target.parent.mkdir()
    np.savez(target, **truth)
