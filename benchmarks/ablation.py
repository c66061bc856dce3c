"""U4D without each of its parts, on an excerpt of `duet`. Prints a row of a table a variant.

All variants share the networks' outputs. Those without a term of the energy also go without the refinement, which
would replace most of what the term decides.
"""

import importlib
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import tyro
from excerpts import write_excerpt
from measure import SHARED

from u4d_method.export.files import export
from u4d_method.pipeline import reconstruct
from u4d_method.settings import MethodConfig

VARIANTS = (
    (),
    ("refinement",),
    ("refinement", "joint"),
    ("refinement", "pose"),
    ("refinement", "motion"),
    ("refinement", "semantics"),
    ("refinement", "key_frames"),
    ("refinement", "pose", "motion"),
    ("refinement", "pose", "semantics"),
    ("refinement", "motion", "semantics"),
    ("joint",),
)
SCORES = ("mask_iou", "flow_epe", "chamfer_cm", "track_cm", "spurious")


def main(
    views: tuple[int, ...] = (0, 2, 4, 6),
    first: int = 20,
    frames: int = 5,
    stride: int = 2,
    flawed: bool = False,
    variants: tuple[int, ...] = tuple(range(len(VARIANTS))),
    workers: int = 0,
    shared: Path = SHARED,
    output_dir: Path = Path("outputs/benchmarks"),
) -> None:
    """Args:
    views: Which of the eight cameras.
    first: The excerpt's first frame.
    frames: Its length.
    stride: Images and surfaces are scored on frames so far apart.
    flawed: Turn a camera by two degrees, and drop or mirror keypoints in a third of the images each.
    variants: Which rows; 0 is the whole method.
    """
    name = f"duet-{''.join(map(str, views))}-{first}+{frames}{'-flawed' * flawed}"
    excerpt = range(first, first + frames)
    rig = write_excerpt(shared / "data/people/duet", output_dir / name, views, excerpt, flawed=flawed)
    sys.path.append(str(shared / "tools"))
    referee = importlib.import_module("score_people")
    referee.STRIDE, truth = stride, referee.Truth(rig)
    truth.view = cache(truth.view)
    print(f"| without | {' | '.join(SCORES)} |\n|{'---|' * (len(SCORES) + 1)}")
    for parts in (VARIANTS[row] for row in variants):
        settings = MethodConfig(workers=workers, **{f"use_{part}": False for part in parts})
        with tempfile.TemporaryDirectory(dir=output_dir) as scratch, redirect_stdout(sys.stderr):
            folder = Path(scratch)
            export(reconstruct(rig, folder / "run", output_dir / "cache", settings), folder / "export", title=name)
            scores = referee.score_images(truth, folder / "export")
            scores |= referee.score_meshes(truth, referee.load_meshes(folder / "export"))
        label = ", ".join(parts).replace("_", " ") or "nothing"
        print("|", " | ".join([label, *(f"{scores[score]:.3f}" for score in SCORES)]), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
