"""A rig folder as people have it, to a `Rig`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nerfstudio_onthego.core.cameras import Camera, Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.names import folded, locate
from u4d_method.rig import layouts
from u4d_method.rig.calibration import Calibration
from u4d_method.rig.matching import match
from u4d_method.rig.placements import Placements
from u4d_method.rig.recordings import Format, Size, find_recordings, probe
from u4d_method.rig.records import MIN_CAMERAS, Feed, Rig, check_size
from u4d_method.rig.sequences import read_sequences
from u4d_method.rig.timestamps import check_timestamps
from u4d_method.rig.transforms import StillSceneError, read_transforms

DEFAULT_FRAME_RATE = 30.0
_MACROBLOCK = 16
_MAX_DRIFT = 2
"""Frames that cameras of slightly different rates may be apart at the end."""


def read_rig(path: Path) -> Rig:
    """`path` is the rig's folder, or its calibration or transforms file."""
    path = Path(os.path.normpath(path.absolute()))
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass the rig's folder as --data.")
    notices: list[str] = []
    rig = _describe(path, notices)
    formats = [_probe(feed) for feed in rig.feeds]
    frames = min(found.frames for found in formats)
    if frames < 2:
        short = next(feed for feed, found in zip(rig.feeds, formats, strict=True) if found.frames == frames)
        raise InputError(f"{short.files[0]} is a single frame, and U4D needs a recording. Supply at least two.")
    if frames < (longest := max(found.frames for found in formats)):
        notices.append(
            f"The recordings have {frames} to {longest} frames. Taking them to start together, "
            f"and using the first {frames}."
        )
    return replace(
        rig,
        feeds=tuple(_fit(feed, found, frames, notices) for feed, found in zip(rig.feeds, formats, strict=True)),
        frame_rate=_common_rate(rig.feeds, formats) or rig.frame_rate,
        notices=tuple(notices),
    )


def _describe(path: Path, notices: list[str]) -> Rig:
    """The rig as its files state it, before any recording is opened."""
    root = layouts.root_of(path)
    if path.is_file() and folded(path.name).startswith("transforms"):
        return _timed_rig(path, notices)
    calibration = layouts.named_calibration(path) or layouts.measured_calibration(root)
    if not calibration and (transforms := locate(root, "transforms.json")).is_file():
        try:
            return _timed_rig(transforms, notices)
        except StillSceneError:
            if not (calibration := layouts.solved_calibration(root)):
                raise
    calibration = calibration or layouts.solved_calibration(root)
    if not calibration and (calibration := layouts.shared_calibration(root)):
        notices.append(f"Using the project's calibration, {calibration.path}.")
    if not calibration:
        raise InputError(
            f"{root} holds no calibration. Add intri.yml and extri.yml, a calibration TOML, calibration_*.json, "
            "transforms.json, poses_bounds.npy or a COLMAP model (see docs/rigs.md)."
        )
    return _fixed_rig(root, calibration, notices)


def _timed_rig(path: Path, notices: list[str]) -> Rig:
    feeds, frame_rate = read_transforms(path, notices)
    _check_cameras(path, len(feeds))
    return Rig(root=path.parent, feeds=tuple(feeds), frame_rate=frame_rate or DEFAULT_FRAME_RATE, metres_per_unit=None)


def _fixed_rig(root: Path, calibration: Calibration, notices: list[str]) -> Rig:
    if not (choices := find_recordings(root)):
        raise InputError(
            f"{root} holds no recordings. Put them in videos/ or images/<camera>/, or pass the folder of one take."
        )
    pairs = match(calibration, choices, notices)
    _check_cameras(calibration.path, len(pairs))
    check_timestamps(locate(root, "timestamps.csv"), list(pairs))
    sequences = read_sequences({name: place for name, (place, _) in pairs.items() if place.is_dir()}, notices)
    feeds = [
        Feed(
            name=name,
            source=sequences.get(name, place),
            cameras=Placements.of([calibration.cameras[camera]]),
            # Stills for a solver come out of a video upright, but it takes photos as they are stored.
            upright=not (calibration.from_photos and name in sequences),
        )
        for name, (place, camera) in pairs.items()
    ]
    return Rig(
        root=root,
        feeds=tuple(feeds),
        frame_rate=DEFAULT_FRAME_RATE,
        metres_per_unit=calibration.metres_per_unit,
        has_any_scale=calibration.from_photos,
    )


def _check_cameras(path: Path, count: int) -> None:
    check_size(path, cameras=count)
    if count < MIN_CAMERAS:
        raise InputError(
            f"{path} calibrates {count} of the recorded cameras, and U4D needs {MIN_CAMERAS}. "
            "Add cameras, or name the recordings as the calibration names them."
        )


def _probe(feed: Feed) -> Format:
    found = probe(feed.source)
    check_size(feed.files[0], frames=found.frames, pixels=found.stored_size[0] * found.stored_size[1])
    return found


def _common_rate(feeds: tuple[Feed, ...], formats: list[Format]) -> float | None:
    rates = [(found.frame_rate, feed.files[0]) for feed, found in zip(feeds, formats, strict=True) if found.frame_rate]
    if not rates:
        return None
    (slowest, slow), (fastest, fast) = min(rates), max(rates)
    if fastest / slowest - 1 > min(0.01, _MAX_DRIFT / min(found.frames for found in formats)):
        raise InputError(
            f"{slow} has {slowest:g} frames a second and {fast.name} has {fastest:g}. Resample them to one rate."
        )
    return float(np.median([rate for rate, _ in rates]))


def _fit(feed: Feed, found: Format, frames: int, notices: list[str]) -> Feed:
    """Cut to `frames`, turned the way that fits the calibration, and with lenses at the size of the pictures."""
    stated, sizes = feed.cameras[0].lens, {True: found.upright_size, False: found.stored_size}
    upright = next((way for way in (feed.upright, not feed.upright) if _fitting(stated, sizes[way])), feed.upright)
    width, height = sizes[upright]
    if not (how := _fitting(stated, sizes[upright])):
        has = (
            f"{stated.width}×{stated.height}" if stated.width else f"principal point ({stated.cx:.0f}, {stated.cy:.0f})"
        )
        raise InputError(
            f"{feed.files[0]} is {width}×{height}, but its calibration has {has}. "
            "Use the recording as it was calibrated, neither cropped nor turned, or calibrate again."
        )
    if upright != feed.upright:
        way = "turned as its rotation flag says" if upright else "as it is stored, against its rotation flag"
        notices.append(f"{feed.name} is read {way}, because only that fits its calibration.")
    if stated.width and (stated.width, stated.height) != (width, height):
        notices.append(
            f"{feed.name} is {width}×{height} and calibrated at {stated.width}×{stated.height}. Taking it to be {how}."
        )
    return replace(
        feed,
        source=feed.source if isinstance(feed.source, Path) else feed.source[:frames],
        cameras=replace(feed.cameras, frames=frames).edited(partial(_sized, (width, height), how == "scaled")),
        upright=upright,
    )


def _fitting(lens: Lens, size: Size) -> str | None:
    """How pictures of `size` came from those that were calibrated, if they can have."""
    width, height = size
    if not lens.width:
        return "whole" if max(abs(lens.cx / width - 0.5), abs(lens.cy / height - 0.5)) < 0.14 else None
    same_shape = abs(width / lens.width * lens.height - height) <= 2
    # Codecs pad pictures to whole macroblocks at the right and bottom, and some tools report the padded size.
    if max(abs(lens.width - width), abs(lens.height - height)) < _MACROBLOCK:
        is_padded = lens.width % _MACROBLOCK == lens.height % _MACROBLOCK == 0
        if is_padded or not same_shape or lens.width == width or lens.height == height:
            return "cut at the right and bottom"
    return "scaled" if same_shape else None


def _sized(size: Size, is_scaled: bool, camera: Camera) -> Camera:
    lens = camera.lens.resized(*size) if is_scaled else replace(camera.lens, width=size[0], height=size[1])
    return Camera(lens, camera.to_world)
