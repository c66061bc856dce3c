"""Folders of one image a frame: which files belong to the take, and whether the cameras' numbers agree."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES
from nerfstudio_onthego.core.names import folded, list_files
from u4d_method.rig.records import check_size

Images = tuple[Path, ...]

_NUMBER = re.compile("[0-9]+")


def read_sequences(folders: Mapping[str, Path], notices: list[str]) -> dict[str, Images]:
    """Each camera's images, from the first frame that all have."""
    sequences = {name: _list_frames(folder, notices) for name, folder in folders.items()}
    numbers = {name: found for name, images in sequences.items() if (found := frame_numbers(images))}
    if not numbers:
        return sequences
    spans = {(found[0], found[-1]) for found in numbers.values()}
    firsts, lasts = zip(*spans, strict=True)
    # A camera that begins later than another and ends no later was numbered by the same clock.
    is_nested = any(first > earlier and last <= later for first, last in spans for earlier, later in spans)
    if is_nested and len(numbers) == len(sequences) and max(firsts) < min(lasts):
        notices.append(f"Some cameras lack the first images, so the take starts at number {max(firsts)}.")
        for name, found in numbers.items():
            skipped = sum(number < max(firsts) for number in found)
            sequences[name], numbers[name] = sequences[name][skipped:], found[skipped:]
    elif len(set(firsts)) > 1:
        notices.append(
            f"The cameras' images begin at numbers {min(firsts)} to {max(firsts)}. Taking those as one instant."
        )
    _refuse_gaps(sequences, numbers)
    return sequences


def frame_numbers(files: Sequence[Path]) -> list[int] | None:
    """The last number in the names that is not the same in all. None if some name has no number."""
    rows = [[int(number) for number in _NUMBER.findall(path.stem)] for path in files]
    if not rows or not all(rows):
        return None
    columns = [list(column) for column in zip(*map(reversed, rows), strict=False)]
    return next((column for column in columns if len(set(column)) > 1), columns[0])


def camera_folders(files: list[Path]) -> list[str]:
    """For each file, a name for its folder that tells it from the others': `cam00` for `cam00/images/0001.png`."""
    folders = {file.parent for file in files}
    names = {folder: folder.name for folder in folders}
    if len(set(names.values())) < len(folders):
        shared = set.intersection(*(set(enumerate(folder.parts)) for folder in folders))
        names = {f: "_".join(part for at, part in enumerate(f.parts) if (at, part) not in shared) for f in folders}
    return [names[file.parent] for file in files]


def _list_frames(folder: Path, notices: list[str]) -> Images:
    """Without copies, previews and the like: files named otherwise than most, or twice in two formats."""
    images = list_files(folder, IMAGE_SUFFIXES)
    check_size(folder, frames=len(images))
    patterns = [_NUMBER.sub("#", folded(path.stem)) for path in images]
    [(usual, count)] = Counter(patterns).most_common(1)
    [(suffix, _)] = Counter(path.suffix.lower() for path in images).most_common(1)
    by_stem: dict[str, Path] = {}
    for path, pattern in zip(images, patterns, strict=True):
        is_frame = pattern == usual or 2 * count <= len(images)
        if is_frame and (path.stem not in by_stem or path.suffix.lower() == suffix):
            by_stem[path.stem] = path
    if strays := set(images).difference(by_stem.values()):
        notices.append(f"Leaving out {len(strays)} of the images in {folder} as no frames, such as {min(strays).name}.")
    return tuple(by_stem.values())


def _refuse_gaps(sequences: Mapping[str, Images], numbers: Mapping[str, list[int]]) -> None:
    """An image that only some cameras lack would put all their later ones a frame early, and a double late."""
    steps = {name: [later - earlier for earlier, later in pairwise(found)] for name, found in numbers.items()}
    for name, own in steps.items():
        if 0 in own:
            first, second = sequences[name][own.index(0) :][:2]
            raise InputError(f"{first} and {second.name} have one frame number. Keep one image a frame there.")
    stride = Counter(step for own in steps.values() for step in own).most_common(1)
    # Time stamps and the like count no frames.
    counted = {name: own for name, own in steps.items() if stride and 2 * stride[0][1] >= sum(map(len, steps.values()))}
    for at, column in enumerate(zip(*counted.values(), strict=False)):
        for name, step in zip(counted, column, strict=True):
            if step >= 1.5 * min(column) > 0:
                raise InputError(
                    f"The image after {sequences[name][at]} is missing. Restore it, or drop it from every camera."
                )
