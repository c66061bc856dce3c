"""nerfstudio's transforms.json with a time a frame: rigs whose cameras may move."""

import os
from pathlib import Path

from nerfstudio_onthego.capture.transforms import read_lens, read_pose
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import open_image
from u4d_method.rig.calibration import malformed
from u4d_method.rig.records import Feed


def read_transforms(path: Path, notices: list[str]) -> tuple[list[Feed], float | None]:
    """A feed for each folder of images, and the frame rate if the file has an `fps`."""
    shared, shots = read_json(path), dict[str, dict[float, tuple[Path, Camera]]]()
    with malformed(path, "the frame list"):
        entries = [shared | frame for frame in shared["frames"]]
        frame_rate = float(shared["fps"]) if shared.get("fps", 0) > 0 else None
    for number, entry in enumerate(entries):
        if "time" not in entry:
            raise InputError(f"{path}: frame {number} has no time. U4D needs one; for a still scene use onthego.")
        with malformed(path, f"frame {number}"):
            image = Path(os.path.normpath(path.parent / entry["file_path"].replace("\\", "/")))
            with open_image(image) as picture:
                camera = Camera(read_lens(entry, picture.size), read_pose(entry["transform_matrix"]))
            time = round(float(entry["time"]), 6)
        if time in shots.setdefault(image.parent.name, {}):
            raise InputError(f"{path}: two images in {image.parent} have time {time}. Give each camera its own folder.")
        shots[image.parent.name][time] = image, camera

    times = sorted({time for feed in shots.values() for time in feed})
    common = [index for index, time in enumerate(times) if all(time in feed for feed in shots.values())]
    if not common or common[-1] - common[0] >= len(common):
        raise InputError(f"{path}: the cameras share no unbroken run of times. Give each camera an image at each time.")
    if len(common) < len(times):
        notices.append(f"Using the {len(common)} of {len(times)} times at which every camera has an image.")
    feeds = []
    for name, feed in sorted(shots.items()):
        images, cameras = zip(*(feed[times[index]] for index in common), strict=True)
        feeds.append(Feed(name=name, source=images, cameras=cameras))
    return feeds, frame_rate
