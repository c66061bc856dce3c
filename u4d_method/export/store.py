"""Gathering the stages' results into a `Reconstruction`."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.files import atomic_path
from u4d_method.export.reconstruction import FORMAT_VERSION, Reconstruction
from u4d_method.finish.stage import Results
from u4d_method.priors.body import ANKLES, HIPS, JOINT_NAMES, SHOULDERS, Actor
from u4d_method.priors.stage import Priors
from u4d_method.rig.footage import image_path
from u4d_method.rig.records import Rig
from u4d_method.surface.stage import Meshes, Stay

_SNAP_DEGREES = 15


def store(
    folder: Path, rig: Rig, priors: Priors, meshes: Meshes, results: Results, log: dict[str, Any]
) -> Reconstruction:
    footage = priors.footage
    instances = [_describe(actor, [s for s in meshes.stays if s.actor == i]) for i, actor in enumerate(priors.actors)]
    scene = {
        "format_version": FORMAT_VERSION,
        "frames": rig.frames,
        "frame_rate": rig.frame_rate,
        "metres_per_calibration_unit": priors.metres_per_unit,
        "up": estimate_up(priors.actors).tolist(),
        "cameras": [feed.name for feed in rig.feeds],
        "key_frames": sorted({frame for instance in instances for frame in instance["key_frames"]}),
        "instances": instances,
    }
    cameras, shifts, turns = [], [], []
    for view, feed in enumerate(rig.feeds):
        size, used = (feed.cameras[0].lens.width, feed.cameras[0].lens.height), footage.cameras[view]
        stated, aimed = feed.cameras[0].lens, used[0].lens.resized(*size)
        shifts.append([round(aimed.cx - stated.cx, 3), round(aimed.cy - stated.cy, 3)])
        turn = Rotation.from_matrix(feed.cameras[0].to_world[:3, :3].T @ used[0].to_world[:3, :3])
        turns.append((turn.as_rotvec(degrees=True).round(4) + 0.0).tolist())
        used = used[:1] if footage.fixed[view] else used
        cameras.append([(asdict(camera.lens.resized(*size)), camera.to_world.tolist()) for camera in used])
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        result = Reconstruction(scratch)
        result.scene_path.write_text(json.dumps(scene | {"principal_point_shifts": shifts, "camera_turns": turns}))
        result.cameras_path.write_text(json.dumps(cameras))
        result.log_path.write_text(json.dumps(log | {"notices": rig.notices, "suspect_cameras": priors.suspects}))
        np.save(result.errors_path, results.projection_errors())
        for view in footage.views:
            for frame in range(rig.frames):
                _share(image_path(footage.folders[view], frame), result.image_path(view, frame))
                _share(results.answer_path(view, frame), result.answer_path(view, frame))
        for instance in instances:
            for frame in instance["frames"]:
                _share(results.mesh_path(instance["id"], frame), result.mesh_path(instance["id"], frame))
    return Reconstruction(folder)


def estimate_up(actors: list[Actor]) -> np.ndarray:
    """From the feet to the trunk, which people keep above them. As they lean, a nearby axis of the world wins."""
    joints = np.concatenate([actor.joints for actor in actors if actor.is_person])
    up = np.nanmean((2 * joints[:, HIPS] + joints[:, SHOULDERS]) / 3 - joints[:, ANKLES], axis=(0, 1))
    up /= np.linalg.norm(up)
    return np.rint(up) + 0.0 if np.abs(up).max() > np.cos(np.radians(_SNAP_DEGREES)) else up


def _describe(actor: Actor, stays: list[Stay]) -> dict[str, Any]:
    frames = [frame for stay in stays for frame in stay.frames]
    return {
        "id": actor.id,
        "class": actor.category,
        "frames": frames,
        "key_frames": [frame for stay in stays for frame in stay.keys],
        "joint_names": JOINT_NAMES if actor.is_person else ["centre"],
        "joints": actor.joints[frames].round(4).tolist(),
    }


def _share(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # The file system has no links, or the cache is on another.
        shutil.copyfile(source, target)
