"""Which of a calibration's cameras made which recording."""

import re
from collections.abc import Callable, Hashable
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.names import folded, natural_order
from u4d_method.rig.calibration import Calibration
from u4d_method.rig.recordings import Recordings
from u4d_method.rig.records import MIN_CAMERAS

_CAMERA_WORD = re.compile("camera|cam|port")


def match(calibration: Calibration, choices: list[Recordings], notices: list[str]) -> dict[str, tuple[Path, str]]:
    """By recording's name: where it is, and its camera's name. They come from the choice that fits most cameras."""
    recordings, pairs, doubt = choices[0], dict[str, str](), None
    for found in choices if calibration.is_named else ():
        try:
            if len(fitting := _by_name(calibration, found)) > len(pairs):
                recordings, pairs = found, fitting
        except InputError as error:
            doubt = doubt or error
    if doubt and len(pairs) < MIN_CAMERAS:
        raise doubt
    if not pairs and calibration.is_ordered:
        recordings = next((found for found in choices if len(found) == len(calibration.cameras)), recordings)
        pairs = _by_order(calibration, recordings, notices)
    names = sorted(recordings, key=natural_order)
    notices += [f"{calibration.path.name} has no camera for {n}, which is left out." for n in names if n not in pairs]
    return {name: (recordings[name], pairs[name]) for name in names if name in pairs}


def _by_order(calibration: Calibration, recordings: Recordings, notices: list[str]) -> dict[str, str]:
    cameras, natural = list(calibration.cameras), sorted(recordings, key=natural_order)
    if len(recordings) != len(cameras):
        raise InputError(
            f"{calibration.path} has {len(cameras)} cameras, for {len(recordings)} recordings that it does not name "
            f"({natural[0]} to {natural[-1]}). Keep exactly one recording a camera."
        )
    names = natural if calibration.is_named else sorted(recordings)  # LLFF sorts as text: 10 before 2.
    if calibration.is_named or names != natural:
        notices.append(f"{calibration.path.name} names no recording. Taking its cameras to be {', '.join(names)}.")
    return dict(zip(names, cameras, strict=True))


def _by_name(calibration: Calibration, recordings: Recordings) -> dict[str, str]:
    """Ever looser spellings pair what the stricter ones left, wherever one camera alone fits."""
    cameras, pairs = list(calibration.cameras), dict[str, str]()
    spellings: tuple[Callable[[str], Hashable], ...] = (str, _words, _numbers, _label, _without_frame)
    for spelling in spellings:
        fitting: dict[Hashable, list[str]] = {}
        for camera in cameras:
            fitting.setdefault(spelling(camera), []).append(camera)
        earlier, claims = set(pairs.values()), dict[str, str]()
        for name in sorted(set(recordings).difference(pairs)):
            wanted = _words(name) if spelling is _without_frame else spelling(name)
            if wanted and len(found := fitting.get(wanted, [])) == 1 and found[0] not in earlier:
                if claims.setdefault(found[0], name) != name:
                    raise InputError(
                        f"{calibration.path}: camera {found[0]} fits both {claims[found[0]]} and {name}. "
                        "Rename or remove one."
                    )
                pairs[name] = found[0]
    if not set(recordings).intersection(cameras) and 0 < len(pairs) == len(cameras) - 1 == len(recordings) - 1:
        _refuse_offset(calibration.path, cameras, list(recordings))
    return pairs


def _refuse_offset(path: Path, cameras: list[str], recordings: list[str]) -> None:
    """Where one side counts from 0 and the other from 1, equal numbers pair every camera with its neighbour."""
    lower, upper = sorted(sorted(_numbers(name)[-1:] for name in names) for names in (cameras, recordings))
    if [*lower, (len(lower),)] == [(0,), *upper]:
        raise InputError(
            f"{path} starts at {min(cameras, key=natural_order)} and the recordings at "
            f"{min(recordings, key=natural_order)}. Name the recordings as the calibration names them."
        )


def _words(name: str) -> tuple[str | int, ...]:
    """The name but for letter case, separators and leading zeros."""
    words = re.findall(r"[0-9]+|[^\W\d_]+", _CAMERA_WORD.sub(" cam ", folded(name)))
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(word for word in _words(name) if isinstance(word, int))


def _label(name: str) -> tuple[str | int, ...]:
    """`A` for Anipose's `2019-08-02-vid01-camA`, and for its camera `A`."""
    words = _words(name)
    return words[len(words) - words[::-1].index("cam") :][:1] if "cam" in words else words


def _without_frame(name: str) -> tuple[str | int, ...]:
    """`left` for the still `left_0001` that COLMAP was given."""
    words = _words(name)
    return words[:-1] if words and isinstance(words[-1], int) else ()
