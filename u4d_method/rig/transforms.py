"""nerfstudio's transforms.json with a time a frame: rigs whose cameras may move."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from nerfstudio_onthego.capture.transforms import read_lens, read_pose
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES, open_image
from nerfstudio_onthego.core.names import Locator
from u4d_method.rig.calibration import malformed
from u4d_method.rig.placements import Placements
from u4d_method.rig.records import Feed, check_size
from u4d_method.rig.sequences import camera_folders

_Shot = tuple[Path, dict[str, Any]]


class StillSceneError(InputError):
    """The file has no times, so it may only be what a rig's real calibration was converted to."""


def read_transforms(path: Path, notices: list[str]) -> tuple[list[Feed], float | None]:
    """A feed for each camera, and the frame rate if the file has an `fps`."""
    shared, find = read_json(path), Locator()
    with malformed(path, "the frame list"):
        entries = [shared | frame for frame in shared["frames"]]
        frame_rate = rate if (rate := float(shared.get("fps") or 0)) > 0 else None
        written = [Path(entry["file_path"].replace("\\", "/")) for entry in entries]
        if untimed := [number for number, entry in enumerate(entries) if entry.get("time") is None]:
            raise (StillSceneError if len(untimed) == len(entries) else InputError)(
                f"{path}: frame {untimed[0]} has no time. U4D needs one; for a still scene use onthego."
            )
        times = [round(float(entry["time"]), 6) for entry in entries]
    check_size(path, frames=len(set(times)), cameras=max(Counter(times).values(), default=0))

    images = {number: image for number, name in enumerate(written) if (image := _find_image(find, path.parent, name))}
    if not images:
        raise InputError(f"{path} lists {len(entries)} images, but none exists. Put them where it says.")
    if len(images) < len(entries):
        gone = next(name for number, name in enumerate(written) if number not in images)
        notices.append(f"{len(entries) - len(images)} of the listed images have no file, such as {gone}.")
    shots: dict[str, dict[float, _Shot]] = {}
    names = _camera_names(path, list(images.values()), [times[number] for number in images])
    for name, (number, image) in zip(names, images.items(), strict=True):
        shots.setdefault(name, {})[times[number]] = image, entries[number]
    common = _common_times(path, shots, sorted(set(times)), notices)
    return [_feed(path, name, [feed[time] for time in common]) for name, feed in sorted(shots.items())], frame_rate


def _find_image(find: Locator, folder: Path, written: Path) -> Path | None:
    """Blender-style files leave out the suffix."""
    endings = [""] if written.suffix.lower() in IMAGE_SUFFIXES else ["", ".png", *sorted(IMAGE_SUFFIXES)]
    return next(filter(Path.is_file, (find(folder, f"{written}{ending}") for ending in endings)), None)


def _camera_names(path: Path, images: list[Path], times: list[float]) -> list[str]:
    """From a folder a camera, from names like `cam01_0007` or `0007_cam01`, or from a folder a frame."""

    def without(frame_number: str) -> list[str]:
        return [re.sub(frame_number, "", image.stem) for image in images]

    stems = [image.stem for image in images]
    for names in camera_folders(images), without(r"[-_ .]?[0-9]+$"), without(r"^\D*[0-9]+[-_ .]"), stems:
        if all(names) and len(set(zip(names, times, strict=True))) == len(times) and len(set(names)) < len(names):
            return names
    if len(set(times)) == 1:
        raise StillSceneError(f"{path} has a single time, and U4D needs a recording. Supply at least two.")
    raise InputError(f"{path} does not tell its cameras apart. Give each its own folder, with one image a time.")


def _common_times(
    path: Path, shots: dict[str, dict[float, _Shot]], times: list[float], notices: list[str]
) -> list[float]:
    common = [index for index, time in enumerate(times) if all(time in feed for feed in shots.values())]
    if not common:
        raise InputError(f"{path}: the cameras have no time in common. Give images of one instant the same time.")
    for time in times[common[0] : common[-1]]:
        if lacking := [name for name, feed in shots.items() if time not in feed]:
            raise InputError(f"{path}: {lacking[0]} has no image at time {time:g}. Give each camera one at each time.")
    if len(common) < len(times):
        notices.append(f"Using the {len(common)} of {len(times)} times at which every camera has an image.")
    return [times[index] for index in common]


def _feed(path: Path, name: str, shots: list[_Shot]) -> Feed:
    """Its lenses are at the size that the first frame states, or else at that of its image."""
    first, fields = shots[0]
    with open_image(first) as picture:
        size = picture.size
    with malformed(path, f"the frame of {first}"):
        size = round(float(fields.get("w", size[0]))), round(float(fields.get("h", size[1])))
    cameras: list[Camera] = []
    for image, fields in shots:
        with malformed(path, f"the frame of {image}"):
            cameras.append(Camera(read_lens(fields, size), read_pose(fields["transform_matrix"])))
            if cameras[-1].lens.fisheye != cameras[0].lens.fisheye:
                raise ValueError(f"{name} changes its camera_model")
    return Feed(name=name, source=tuple(image for image, _ in shots), cameras=Placements.of(cameras), upright=False)
