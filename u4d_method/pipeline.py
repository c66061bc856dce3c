"""U4D from end to end. Each slow stage keeps its result in the cache, under a key for its input and settings."""

from dataclasses import asdict
from pathlib import Path

from nerfstudio_onthego.core.cache import cache_key
from nerfstudio_onthego.core.console import say
from u4d_method.export.reconstruction import Reconstruction
from u4d_method.export.store import store
from u4d_method.joint.energy import Weights
from u4d_method.joint.stage import optimise
from u4d_method.priors.stage import Sources, find_priors
from u4d_method.rig.footage import decode_rig
from u4d_method.rig.reader import read_rig
from u4d_method.settings import MethodConfig
from u4d_method.surface.stage import build_meshes

REVISION = 1
"""Part of the later stages' keys: raise it when they come to give other results."""


def reconstruct(data: Path, folder: Path, cache: Path, settings: MethodConfig) -> Reconstruction:
    """Reconstruct the rig at `data` into the new `folder`."""
    rig = read_rig(data)
    say(f"{len(rig.feeds)} cameras, {rig.frames} frames at {rig.frame_rate:g} a second.")
    for notice in rig.notices:
        say(notice)
    sources = Sources.of(rig, settings)

    footage = decode_rig(rig, cache, resolution=settings.resolution, workers=settings.workers)
    priors = find_priors(rig, footage, sources, settings, cache)
    weights = Weights().under(settings)
    key = cache_key(REVISION, priors.key, asdict(weights))
    answers = optimise(priors, weights, cache / "joint" / key, workers=settings.workers)
    meshes = build_meshes(priors, answers, cache / "meshes" / key, workers=settings.workers)
    return store(folder, rig, priors, answers, meshes)
