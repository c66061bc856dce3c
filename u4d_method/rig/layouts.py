"""Telling a rig's layout from the files in its folder."""

from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from nerfstudio_onthego.core.colmap import find_model
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.names import entries, folded, locate
from u4d_method.rig.calibration import Calibration, read_colmap, read_easymocap, read_llff, read_panoptic, read_toml

_Reader = Callable[[Path], Calibration]
_MEASURED: dict[str, _Reader] = {"intri.y*ml": read_easymocap, "calibration*.json": read_panoptic, "*.toml": read_toml}
_BY_SUFFIX: dict[str, _Reader] = {".json": read_panoptic, ".toml": read_toml, ".npy": read_llff}


def root_of(path: Path) -> Path:
    """The rig's folder, for that folder or a calibration file in it."""
    if path.is_dir():
        return path
    return path.parents[1] if folded(path.parent.name) == "calibration" else path.parent


def named_calibration(path: Path) -> Calibration | None:
    """For a file that the user passed."""
    read = _BY_SUFFIX.get(path.suffix.lower())
    return read(path) if read and path.is_file() else None


def measured_calibration(root: Path) -> Calibration | None:
    """What a calibration tool wrote. Its projects hold other TOML files too, such as its own settings."""
    files = [*entries(root), *entries(locate(root, "calibration"))]
    for pattern, read in _MEASURED.items():
        found = []
        for path in files:
            if fnmatch(folded(path.name), pattern):
                try:
                    if (calibration := read(path)).cameras:
                        found.append(calibration)
                    elif read is read_easymocap or (read is read_toml and "calib" in folded(path.name)):
                        raise InputError(f"{path} holds no camera with a pose. Finish the calibration, or remove it.")
                except InputError:
                    if folded(path.name) != "config.toml":
                        raise
        if found:
            return _only(root, found)
    return None


def solved_calibration(root: Path) -> Calibration | None:
    """What was solved from photos. LLFF derives its rows from the model in sparse/, and drops the lenses."""
    model, rows = find_model(root), locate(root, "poses_bounds.npy")
    if model and (model.is_relative_to(root / "sparse") or not rows.is_file()):
        return read_colmap(model)
    return read_llff(rows) if rows.is_file() else None


def shared_calibration(root: Path) -> Calibration | None:
    """Pose2Sim's trials and Caliscope's `recordings/<take>` share a calibration in their project's folder."""
    project = root.parents[1] if folded(root.parent.name) == "recordings" else root.parent
    found = (locate(project, name).exists() for name in ("calibration", "camera_array.toml", "config.toml"))
    return measured_calibration(project) if any(found) else None


def _only(root: Path, found: list[Calibration]) -> Calibration:
    # Caliscope keeps its cameras in camera_array.toml, a copy for other tools beside it, and older ones in config.toml.
    for copy in "config.toml", "camera_array_aniposelib.toml":
        found = [calibration for calibration in found if folded(calibration.path.name) != copy] or found
    if len(found) > 1:
        names = f"{found[0].path.name}, {found[1].path.name}"
        raise InputError(f"{root} holds several calibrations ({names}). Pass the one to use as --data.")
    return found[0]
