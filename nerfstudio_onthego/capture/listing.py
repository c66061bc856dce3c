"""What all posed layouts share: finding the listed files, naming them, and fitting each camera to its file."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nerfstudio_onthego.capture.orientation import Readings, settle_orientations
from nerfstudio_onthego.capture.records import Capture, Photo
from nerfstudio_onthego.capture.splits import Split
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES, exif_orientation, open_image, turned_size
from nerfstudio_onthego.core.names import Locator, folded, list_files

MAX_FRAMES = 20_000
REDUCTIONS = ("", "_2", "_4", "_8")


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A photo as a file of poses lists it."""

    name: str
    camera: Callable[[tuple[int, int]], Camera]
    """For a picture of that size. Raises ValueError with the fault."""
    mask: str | None = None


class FileFinder:
    """Finds listed pictures. Blender scenes leave out the suffix, and data sets may ship `images_8` alone."""

    def __init__(self, root: Path) -> None:
        self._root, self._locate = root, Locator()
        self._stems: dict[Path, dict[str, Path]] = {}

    def __call__(self, name: str, *, any_suffix: bool = False) -> Path | None:
        written = PurePosixPath(name.replace("\\", "/"))
        first, *rest = written.parts or ("",)
        folders = [f"{written.parent}{size}" for size in REDUCTIONS]
        folders += ["/".join([first + size, *rest[:-1]]) for size in REDUCTIONS[1:]] if rest[1:] else []
        for folder in (self._locate(self._root, folder) for folder in folders):
            if (path := self._locate(folder, written.name)).is_file():
                return path
            if folder not in self._stems:
                files = sorted(list_files(folder, IMAGE_SUFFIXES), key=lambda path: path.suffix.lower() == ".png")
                self._stems[folder] = {folded(path.stem): path for path in files}
            for stem in (written.name, written.stem)[: 1 + any_suffix]:
                if found := self._stems[folder].get(folded(stem)):
                    return found
        return None

    def all_of(self, names: Sequence[str]) -> dict[int, Path]:
        """By position. If none is where it is listed, they were converted, or listed on another machine."""
        bare = [PurePosixPath(name.replace("\\", "/")).name for name in names]
        for spelt, any_suffix in (
            (names, False),
            (names, True),
            ([f"images/{name}" for name in bare], True),
            (bare, True),
        ):
            files = {index: file for index, name in enumerate(spelt) if (file := self(name, any_suffix=any_suffix))}
            if files and (spelt is names or len(set(files.values())) == len(files)):
                return files
        return {}


def check_count(listing: Path, count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(f"{listing} lists {count} frames, past the limit of {MAX_FRAMES}. Keep fewer.")


def assemble(
    listing: Path, root: Path, frames: Sequence[Frame], split: Split, points_path: Path | None, *, upright: bool | None
) -> Capture:
    """Each lens comes at the size of its photo's file. `upright` says whether the poses heed EXIF, if that is known."""
    find = FileFinder(root)
    files = find.all_of([frame.name for frame in frames])
    if not files:
        example = root / frames[0].name
        raise InputError(f"{listing} lists {len(frames)} photos, but none exists, such as {example}. Put them there.")
    names, readings = _unique_names(files), []
    for index, file in files.items():
        frame = frames[index]
        mask_path = find(frame.mask) if frame.mask else None
        if frame.mask and not mask_path:
            raise InputError(
                f'{root / frame.mask} does not exist. Put it there or remove that "mask_path" from {listing}.'
            )
        readings.append(_readings(listing, frame, file, names[index], mask_path))
    photos = dict(zip(files, settle_orientations(readings, upright=upright), strict=True))
    return Capture(
        train=tuple(photo for index, photo in photos.items() if index in split.train),
        test=tuple(photo for index, photo in photos.items() if index in split.test),
        unused=tuple(photo for index, photo in photos.items() if index not in split.train and index not in split.test),
        points_path=points_path,
        missing=len(frames) - len(photos),
    )


def _readings(listing: Path, frame: Frame, file: Path, name: str, mask_path: Path | None) -> Readings:
    with open_image(file) as image:
        size, tag = image.size, exif_orientation(image)
    photos, faults = {}, []
    for orientation in dict.fromkeys((1, tag)):
        try:
            camera = frame.camera(turned_size(size, orientation))
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            faults.append(f"it has no {error}" if isinstance(error, KeyError) else error)
            continue
        photos[orientation] = Photo(
            name=name, path=file, camera=camera, mask_path=mask_path, listed_as=frame.name, orientation=orientation
        )
    if not photos:
        raise InputError(f"{listing}: the camera of {file.name} is unusable: {faults[0]}. Correct that frame.")
    return Readings(stored=photos.get(1), upright=photos.get(tag))


def _unique_names(files: Mapping[int, Path]) -> dict[int, str]:
    root = os.path.commonpath([file.parent for file in files.values()])
    for names in (
        {index: file.stem for index, file in files.items()},
        {index: "_".join(file.relative_to(root).with_suffix("").parts) for index, file in files.items()},
    ):
        repeats = Counter(map(folded, names.values()))
        if len(repeats) == len(names):
            return names
    return {index: f"{name}_{index}" if repeats[folded(name)] > 1 else name for index, name in names.items()}
