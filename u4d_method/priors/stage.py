"""The priors of a recording, from the user's files where there are any and else from the networks."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nerfstudio_onthego.core.cache import cache_key
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from u4d_method.cluster.workers import Workers
from u4d_method.priors import detections
from u4d_method.priors.actors import adult_unit, find_people, identify, track_objects, track_people
from u4d_method.priors.aiming import turn_back
from u4d_method.priors.alignment import NOTICEABLE, is_astray, realign
from u4d_method.priors.body import Actor
from u4d_method.priors.masks import STRANGER, AnchorMasks, adopt_anchors, segment_anchors
from u4d_method.priors.models import Model, unload_models
from u4d_method.priors.supplied import FilesByFrame, find_keypoints, find_masks
from u4d_method.rig.footage import Footage
from u4d_method.rig.records import MIN_CAMERAS, Rig
from u4d_method.rig.units import choose_unit
from u4d_method.settings import MethodConfig

REVISION = 1
"""Part of the masks' key: raise it when they come to be made differently."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Sources:
    joints: FilesByFrame | Model
    masks: FilesByFrame | tuple[Model, Model]
    """The models are the detector and the segmenter."""

    @classmethod
    def of(cls, rig: Rig, settings: MethodConfig) -> Self:
        return cls(
            joints=find_keypoints(rig) or Model.named("PoseEstimator", settings.pose_estimator),
            masks=find_masks(rig)
            or (Model.named("Detector", settings.detector), Model.named("Segmenter", settings.segmenter)),
        )

    @property
    def models(self) -> list[Model]:
        found = (self.joints, *(self.masks if isinstance(self.masks, tuple) else ()))
        return [source for source in found if isinstance(source, Model)]

    def check(self, settings: MethodConfig, workers: Workers) -> None:
        """Load the models, so that one that cannot be had is reported before the long work."""
        by_model = self.hosts(workers).map(Model.classes, self.models, "Loading networks")
        known = [name for classes in by_model for name in classes] or [detections.UNNAMED]
        if unknown := set(settings.keep_classes).difference(known):
            raise InputError(f"keep-classes names {min(unknown)}. Choose among: {', '.join(known)}.")

    def hosts(self, workers: Workers) -> Workers:
        """Where the networks run. One process keeps a GPU busy, and a copy a core would not fit on it."""
        if workers.processes is None or not self.models:
            return workers
        import torch

        return Workers(timings=workers.timings) if torch.cuda.is_available() else workers


@dataclass(frozen=True, kw_only=True, eq=False)
class Priors:
    footage: Footage
    """In metres."""
    metres_per_unit: float
    actors: list[Actor]
    masks: AnchorMasks
    suspects: dict[str, str] = field(default_factory=dict)
    """What is wrong with a camera's calibration, by its name."""

    @property
    def key(self) -> str:
        return cache_key(self.masks.folder.name, self.footage.key)


def find_priors(
    rig: Rig, footage: Footage, sources: Sources, settings: MethodConfig, cache: Path, workers: Workers
) -> Priors:
    hosts = sources.hosts(workers)

    def find_boxes() -> detections.AnchorBoxes:
        if isinstance(sources.masks, tuple):
            return detections.detect_boxes(footage, sources.masks[0], cache, hosts)
        return detections.boxes_of_masks(footage, sources.masks, workers)

    if isinstance(sources.joints, list):
        boxes, keypoints = None, detections.load_keypoints(rig, footage, sources.joints, workers)
    else:
        boxes = find_boxes()
        keypoints = detections.estimate_keypoints(footage, boxes, sources.joints, cache, hosts)
    footage, turned = turn_back(footage, keypoints)
    footage, unit, people = _find_skeletons(rig, footage, keypoints, workers)

    boxes = boxes or find_boxes()
    actors = identify(footage, people + track_objects(footage, boxes, people, settings.keep_classes))
    if len(actors) >= STRANGER:
        raise InputError(f"{rig.root} shows {len(actors)} instances, past the limit of {STRANGER - 1}. Split the take.")
    say("Found " + ", ".join(f"{actor.category} {actor.id}" for actor in actors) + ".")

    def folder(*origin: object) -> Path:
        cast = [(actor.category, actor.joints.round(4), actor.confidence.round(3)) for actor in actors]
        return cache / "masks" / cache_key(REVISION, footage.key, cast, origin)

    if isinstance(sources.masks, tuple):
        detector, segmenter = sources.masks
        masks = segment_anchors(footage, actors, boxes, segmenter, folder(detector.identity, segmenter.identity), hosts)
    else:
        masks = adopt_anchors(footage, actors, sources.masks, folder(sources.masks), workers)
    hosts.each(unload_models)

    footage, errors = realign(footage, actors, keypoints, masks)
    faults = {view: f"misses the people by {100 * e:.1f} cm" for view, e in enumerate(errors) if e > NOTICEABLE}
    faults |= {view: f"is off by {degrees:.1f}°" for view, degrees in turned.items()}
    suspects = {}
    for view, fault in sorted(faults.items()):
        name = rig.feeds[view].name
        suspects[name] = f"{name} {fault} and is re-aimed. Consider calibrating again."
        say(suspects[name])
    return Priors(footage=footage, metres_per_unit=unit, actors=actors, masks=masks, suspects=suspects)


def _find_skeletons(
    rig: Rig, footage: Footage, keypoints: detections.Keypoints, workers: Workers
) -> tuple[Footage, float, list[Actor]]:
    """The footage in metres, the metres a unit of its calibration, and the people."""
    found = find_people(footage, keypoints, workers)
    unit, unit_report = choose_unit(rig, adult_unit(found))
    footage = footage.scaled(unit)
    if not (people := track_people(footage, found, unit)):
        raise InputError(
            f"{rig.root} shows nobody on whom {MIN_CAMERAS} cameras agree. "
            "Check that people are in view, and that the calibration and any keypoints belong to these recordings."
        )
    for view, feed in enumerate(rig.feeds):
        if is_astray(footage, view, people, keypoints):
            raise InputError(
                f"{feed.files[0]} shows people elsewhere than the other cameras put them. "
                "Check its calibration, size, name and timing, or remove it."
            )
    if unit_report:
        say(unit_report)
    return footage, unit, people
