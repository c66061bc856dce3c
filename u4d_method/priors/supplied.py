"""Priors that the user brings: OpenPose keypoint files and instance masks."""

from pathlib import Path

import cv2
import numpy as np

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import open_image
from nerfstudio_onthego.core.names import list_files, locate
from u4d_method.priors.trajectories import LONGEST_GAP
from u4d_method.rig.calibration import malformed
from u4d_method.rig.records import Rig
from u4d_method.rig.sequences import frame_numbers

_COCO_JOINTS_IN = {
    17: list(range(17)),
    18: [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10],  # OpenPose's COCO model, with a neck
    25: [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11],  # BODY_25
}

FilesByFrame = list[dict[int, Path]]
"""[view][frame]"""


def find_keypoints(rig: Rig) -> FilesByFrame | None:
    return _find(rig, "keypoints", ".json")


def find_masks(rig: Rig) -> FilesByFrame | None:
    """Only the frames that every camera has a mask for."""
    files = _find(rig, "masks", ".png")
    if files is None:
        return None
    common = sorted(set.intersection(*map(set, files)))
    if not common:
        raise InputError(f"{rig.root / 'masks'} has no frame with a mask for every camera. Add some, or remove it.")
    if max(np.diff([0, *common, rig.frames - 1])) > LONGEST_GAP * rig.frame_rate:
        raise InputError(f"{rig.root / 'masks'} leaves over {LONGEST_GAP} s without a mask for every camera. Add more.")
    for feed, masks in zip(rig.feeds, files, strict=True):
        size = feed.cameras[0].lens.width, feed.cameras[0].lens.height
        for frame in common:
            with open_image(masks[frame]) as image:
                if abs(image.width / size[0] * size[1] - image.height) > 2:
                    raise InputError(
                        f"{masks[frame]} has another shape than its camera's {size[0]}×{size[1]}. Redo it."
                    )
    return [{frame: masks[frame] for frame in common} for masks in files]


def read_keypoints(path: Path) -> np.ndarray:
    """[people, 17, 3] as x, y and confidence."""
    people = []
    with malformed(path, "the list of people"):
        for person in read_json(path)["people"]:
            joints = np.array(person["pose_keypoints_2d"], float).reshape(-1, 3)
            if len(joints) in _COCO_JOINTS_IN:
                people.append(joints[_COCO_JOINTS_IN[len(joints)]] + (0.5, 0.5, 0))
            elif len(joints):
                raise InputError(f"{path} has {len(joints)} joints a person. Export OpenPose's BODY_25 or COCO's 17.")
    found = np.array(people).reshape(-1, 17, 3)
    found[~np.isfinite(found).all(-1)] = 0
    found[..., 2] = found[..., 2].clip(0, 1)
    return found


def read_mask(path: Path, shape: tuple[int, int]) -> np.ndarray:
    """Instance numbers from 1, at `shape`. In the file each value or colour is an instance, and black is none."""
    with open_image(path) as image:
        if image.mode in ("RGB", "RGBA", "LA"):
            channels = np.asarray(image.convert("RGBA"), np.int32)
            values = (channels[..., :3] @ (1 << 16, 1 << 8, 1)) * (channels[..., 3] > 0)
        else:
            values = np.asarray(image)
    resized = cv2.resize(values.astype(np.int32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    numbers = np.union1d(resized, [0])
    if len(numbers) > 100:
        raise InputError(f"{path} has {len(numbers)} values. Save one value an instance, with no soft edges.")
    return np.searchsorted(numbers, resized)


def _find(rig: Rig, kind: str, suffix: str) -> FilesByFrame | None:
    if not (root := locate(rig.root, kind)).is_dir():
        return None
    found = []
    for feed in rig.feeds:
        folder, numbered = locate(root, feed.name), dict[int, Path]()
        paths = [path for path in list_files(folder, {suffix}) if frame_numbers([path])]
        for number, path in zip(frame_numbers(paths) or [], paths, strict=True):
            if numbered.setdefault(number, path) != path:
                raise InputError(f"{path} and {numbered[number].name} name the same frame. Remove one.")
        # One file a frame goes by order. Fewer go by the numbers of the images, or of a video's frames from 0.
        is_video = isinstance(feed.source, Path)
        numbers = (None if is_video else frame_numbers(feed.files)) or list(range(rig.frames))
        is_whole = len(numbered) >= rig.frames and len(numbered) == max(numbered) - min(numbered) + 1
        if is_whole and (len(numbered) == rig.frames or is_video):
            numbers = sorted(numbered)
        found.append({frame: numbered[n] for frame, n in enumerate(numbers[: rig.frames]) if n in numbered})
        if not found[-1]:
            raise InputError(f"{folder} has no {suffix} file for any frame. Add them, or remove {root}.")
    return found
