"""Which photos train and which test, in each of the ways that data sets say so."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json, read_text
from nerfstudio_onthego.core.names import folded, locate


@dataclass(frozen=True)
class Split:
    """Positions among all listed frames, missing ones included."""

    train: set[int]
    test: set[int]


def plain_name(written: object) -> str:
    return posixpath.normpath(str(written).replace("\\", "/"))


def positions(wanted: Iterable[object], names: Sequence[str], source: str) -> set[int]:
    """Where the `wanted` names are among the listed ones."""
    listed = [folded(plain_name(name)) for name in names]
    spellings = {folded(plain_name(name)): name for name in wanted}
    if strangers := spellings.keys() - listed:
        raise InputError(f"{source} names {spellings[min(strangers)]}, which is in no frame. Add or remove it.")
    return {index for index, name in enumerate(listed) if name in spellings}


def from_lists(train: set[int], test: set[int], count: int) -> Split | None:
    return Split(train or set(range(count)) - test, test) if train or test else None


def from_list_files(folder: Path, names: Sequence[str]) -> Split | None:
    """nerfstudio's `train_list.txt` and its like beside a COLMAP model, with a name on each line."""

    def read(part: str) -> set[int]:
        path = locate(folder, f"{part}_list.txt")
        lines = read_text(path).splitlines() if path.is_file() else []
        return positions(filter(None, map(str.strip, lines)), names, str(path))

    return from_lists(read("train"), read("test") or read("val") or read("validation"), len(names))


def from_split_json(folder: Path, names: Sequence[str]) -> Split | None:
    """The On-the-go data set's. It numbers the frames in plain order of their names, in which 10 comes before 2."""
    path = locate(folder, "split.json")
    if not path.is_file():
        return None
    split, by_name = read_json(path), sorted(range(len(names)), key=lambda index: plain_name(names[index]))
    try:
        train, test = set(split["clutter"]), set(split.get("extra", ()))
    except (KeyError, TypeError) as error:
        raise InputError(f'{path} needs lists "clutter" and "extra" of frame numbers. Repair it.') from error
    if strays := (train | test) - set(by_name):
        raise InputError(f"{path} names frame {strays.pop()!r}, but frames run from 0 to {len(names) - 1}. Fix it.")
    return Split(*({by_name[int(number)] for number in part} for part in (train, test)))


def from_keywords(names: Sequence[str]) -> Split | None:
    """RobustNeRF's: `clutter` trains and `extra` tests. `clean` repeats the training views without distractors."""
    clutter, clean, extra = (
        {index for index, name in enumerate(names) if word in name.lower()} for word in ("clutter", "clean", "extra")
    )
    train = (clutter or clean) - extra
    # A stray word in a name or two makes no such data set.
    return Split(train, extra) if train and len(clutter | clean | extra) > len(names) / 2 else None


def everything(names: Sequence[str]) -> Split:
    return Split(set(range(len(names))), set())
