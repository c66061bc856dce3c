"""How consistent a stored reconstruction is in one frame."""

import numpy as np

from u4d_method.export.consistency import carried_overlap, projection_errors
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.rig.projection import resized

CARRIED_FRAMES = 4


def measure_frame(result: Reconstruction, frame: int) -> dict[str, np.ndarray]:
    """A value a view; NaN where there is nothing to judge."""
    return {
        "projection_error_cm": 100 * _projection_errors(result, frame),
        "carried_mask_iou": np.array([_carried(result, view, frame) for view in range(len(result.names))]),
    }


def _projection_errors(result: Reconstruction, frame: int) -> np.ndarray:
    """Of the depth that each view found on its own. The final depth comes from the meshes, and so always agrees."""
    if result.errors_path.is_file():
        return np.array(np.load(result.errors_path, mmap_mode="r")[frame])
    answers = [result.answer(view, frame) for view in range(len(result.names))]
    cameras = [resized(result.camera(view, frame), answer.labels.shape) for view, answer in enumerate(answers)]
    return projection_errors(cameras, answers)


def _carried(result: Reconstruction, view: int, frame: int) -> float:
    """Always over as many frames, so that values compare: key frames lie at any distance."""
    first = max(frame - CARRIED_FRAMES, 0)
    frames = range(first, min(first + CARRIED_FRAMES + 1, result.frames))
    return carried_overlap(result.answer(view, one) for one in frames)
