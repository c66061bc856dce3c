"""U4D from end to end. Each slow stage keeps its result in the cache, under a key for its input and settings."""

import time
from dataclasses import asdict
from pathlib import Path

from nerfstudio_onthego.core.cache import cache_key
from nerfstudio_onthego.core.console import say
from u4d_method.cluster.workers import Timing, open_workers
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.export.store import store
from u4d_method.finish.stage import finish
from u4d_method.joint.energy import Weights
from u4d_method.joint.stage import optimise
from u4d_method.priors.stage import Sources, find_priors
from u4d_method.rig.footage import decode_rig
from u4d_method.rig.reader import read_rig
from u4d_method.settings import MethodConfig
from u4d_method.surface.stage import build_meshes

REVISIONS = {"joint": 2, "meshes": 2, "results": 1}
"""Part of the stages' keys: raise one when its stage comes to give other results."""


def reconstruct(
    data: Path, folder: Path, cache: Path, settings: MethodConfig, *, scheduler: str | None = None
) -> Reconstruction:
    """Reconstruct the rig at `data` into the new `folder`, on a Dask cluster if there is a `scheduler`."""
    began, cache, rig = time.perf_counter(), cache.resolve(), read_rig(data.resolve())
    say(f"{len(rig.feeds)} cameras, {rig.frames} frames at {rig.frame_rate:g} a second.")
    for notice in rig.notices:
        say(notice)
    sources, weights = Sources.of(rig, settings), Weights().under(settings) if settings.use_joint else None

    def place(stage: str, *inputs: object) -> Path:
        return cache / stage / cache_key(REVISIONS[stage], *inputs)

    with open_workers(
        settings.workers, scheduler, inputs=[feed.files[0] for feed in rig.feeds], cache=cache
    ) as workers:
        sources.check(settings, workers)
        footage = decode_rig(rig, cache, resolution=settings.resolution, workers=workers)
        priors = find_priors(rig, footage, sources, settings, cache, workers)
        answers = optimise(priors, weights, place("joint", priors.key, weights and asdict(weights)), workers)
        tracked = place("meshes", answers.folder.name, settings.use_key_frames)
        meshes = build_meshes(priors, answers, tracked, workers, use_key_frames=settings.use_key_frames)
        refined = place("results", tracked.name, settings.use_refinement)
        results = finish(priors, answers, meshes, refined, workers, mend=settings.use_refinement)

    rest = time.perf_counter() - began - sum(timing.elapsed for timing in workers.timings.values())
    timings = workers.timings | {"Between stages": Timing(rest, rest, rest)}
    return store(folder, rig, priors, meshes, results, {"stages": {name: asdict(t) for name, t in timings.items()}})
