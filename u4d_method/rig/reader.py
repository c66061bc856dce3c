"""A rig folder as people have it, to a `Rig`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from u4d_method.rig.calibration import Calibration, find_calibration
from u4d_method.rig.records import MIN_CAMERAS, Feed, Rig
from u4d_method.rig.transforms import read_transforms
from u4d_method.rig.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Format, list_files, natural_order, probe

DEFAULT_FRAME_RATE = 30.0
_MACROBLOCK = 16


def read_rig(path: Path) -> Rig:
    """`path` is the rig's folder, or its transforms JSON file."""
    path = path.absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass the rig's folder as --data.")
    root = path if path.is_dir() else path.parent
    transforms = path if path.is_file() and path.name.startswith("transforms") else root / "transforms.json"
    notices: list[str] = []
    if transforms != path and (calibration := find_calibration(root)):
        feeds, described_in = _calibrated_feeds(root, calibration, notices), calibration.path
        unit, stated_rate = calibration.metres_per_unit, None
    elif transforms.is_file():
        feeds, stated_rate = read_transforms(transforms, notices)
        described_in, unit = transforms, None
    else:
        raise InputError(
            f"{root} holds no calibration. Add intri.yml and extri.yml, a calibration TOML, "
            "calibration_*.json or transforms.json (see docs/rigs.md)."
        )
    if len(feeds) < MIN_CAMERAS:
        raise InputError(
            f"{described_in} calibrates {len(feeds)} of the recorded cameras, and U4D needs {MIN_CAMERAS}. "
            "Add cameras, or name the recordings as the calibration names them."
        )

    formats = [probe(feed.source) for feed in feeds]
    frames = min(found.frames for found in formats)
    if frames < 2:
        short = next(feed for feed, found in zip(feeds, formats, strict=True) if found.frames == frames)
        raise InputError(f"{short.files[0]} is a single frame, and U4D needs a recording. Supply at least two.")
    if frames < (longest := max(found.frames for found in formats)):
        notices.append(
            f"The recordings have {frames} to {longest} frames. Taking them to start together, "
            f"and using the first {frames}."
        )
    return Rig(
        root=root,
        feeds=tuple(_fit(feed, found, frames, notices) for feed, found in zip(feeds, formats, strict=True)),
        frame_rate=_common_rate(feeds, formats) or stated_rate or DEFAULT_FRAME_RATE,
        metres_per_unit=unit,
        notices=tuple(notices),
    )


def _calibrated_feeds(root: Path, calibration: Calibration, notices: list[str]) -> list[Feed]:
    """Feeds with a single camera each."""
    videos = [path for folder in ("videos", "hdVideos", ".") for path in list_files(root / folder, VIDEO_SUFFIXES)]
    folders = sorted((root / "images").glob("*/"), key=natural_order)
    sequences = {folder.name: images for folder in folders if (images := list_files(folder, IMAGE_SUFFIXES))}
    by_stem = {path.stem: path for path in reversed(videos)}
    sources = sequences if len(sequences) > len(by_stem) else by_stem
    _refuse_gaps(sequences if sources is sequences else {})
    if not sources:
        raise InputError(f"{root} holds no recordings. Put them in videos/, or in images/<camera>/.")
    feeds, claimed = [], dict[str, str]()
    for name in sorted(sources, key=lambda name: natural_order(Path(name))):
        match = _match_name(name, list(calibration.cameras))
        if match is None:
            notices.append(f"{calibration.path.name} has no camera for {name}, which is left out.")
        elif claimed.setdefault(match, name) != name:
            raise InputError(
                f"{calibration.path}: camera {match} fits both {claimed[match]} and {name}. Rename or remove one."
            )
        else:
            feeds.append(Feed(name=name, source=sources[name], cameras=(calibration.cameras[match],)))
    return feeds


def _refuse_gaps(sequences: dict[str, tuple[Path, ...]]) -> None:
    """An image that only some cameras lack would put all their later ones a frame early."""
    gaps = {}
    for images in sequences.values():
        steps = np.diff([float(re.findall("[0-9]+", f"0_{path.stem}")[-1]) for path in images])
        if 2 * (steps == 1).sum() >= len(steps):
            gaps[images] = set(np.flatnonzero(steps > 1).tolist())
    for images, own in gaps.items():
        for at in sorted(own):
            if any(at not in others and at + 1 < len(other) for other, others in gaps.items()):
                raise InputError(f"The image after {images[at]} is missing. Restore it, or drop it from every camera.")


def _match_name(name: str, candidates: list[str]) -> str | None:
    """The one candidate that is spelt the same, or but for case, separators and zeros, or has the same numbers."""

    def words(text: str) -> list[str | int]:
        return [int(word) if word.isdigit() else word for word in re.findall(r"[0-9]+|[^\W\d_]+", text.lower())]

    def numbers(text: str) -> list[int] | str:
        return [word for word in words(text) if isinstance(word, int)] or text

    for spelling in (str, words, numbers):
        matches = [candidate for candidate in candidates if spelling(candidate) == spelling(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def _common_rate(feeds: list[Feed], formats: list[Format]) -> float | None:
    rates = [(found.frame_rate, feed.files[0]) for feed, found in zip(feeds, formats, strict=True) if found.frame_rate]
    if not rates:
        return None
    (slowest, slow), (fastest, fast) = min(rates), max(rates)
    if fastest > 1.01 * slowest:
        raise InputError(
            f"{slow} has {slowest:g} frames a second and {fast.name} has {fastest:g}. Resample them to one rate."
        )
    return float(np.median([rate for rate, _ in rates]))


def _fit(feed: Feed, found: Format, frames: int, notices: list[str]) -> Feed:
    """Cut to `frames`, with a camera a frame whose lens has the size of the pictures."""
    lenses = {lens: _fit_lens(lens, found.size, feed.files[0]) for lens in {camera.lens for camera in feed.cameras}}
    stated = feed.cameras[0].lens
    if stated.width and (stated.width, stated.height) != found.size:
        how = "cut at the right and bottom" if lenses[stated].fx == stated.fx else "scaled"
        notices.append(
            f"{feed.name} is {found.size[0]}×{found.size[1]} and calibrated at {stated.width}×{stated.height}. "
            f"Taking it to be {how}."
        )
    cameras = tuple(Camera(lenses[camera.lens], camera.to_world) for camera in feed.cameras[:frames])
    return Feed(
        name=feed.name,
        source=feed.source if isinstance(feed.source, Path) else feed.source[:frames],
        cameras=cameras * frames if len(cameras) == 1 else cameras,
    )


def _fit_lens(lens: Lens, size: tuple[int, int], path: Path) -> Lens:
    width, height = size
    if not lens.width:
        if abs(lens.cx / width - 0.5) < 0.14 and abs(lens.cy / height - 0.5) < 0.14:
            return replace(lens, width=width, height=height)
        stated = f"a principal point of ({lens.cx:.0f}, {lens.cy:.0f})"
    # Codecs pad pictures to whole macroblocks at the right and bottom, and some tools report the padded size.
    elif max(abs(lens.width - width), abs(lens.height - height)) < _MACROBLOCK:
        return replace(lens, width=width, height=height)
    elif abs(width / lens.width * lens.height - height) <= 2:
        return lens.resized(width, height)
    else:
        stated = f"{lens.width}×{lens.height}"
    raise InputError(
        f"{path} is {width}×{height}, but its calibration has {stated}. "
        "Use the recording as it was calibrated, neither cropped nor turned, or calibrate again."
    )
