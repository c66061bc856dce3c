"""The priors of a recording, from the user's files where there are any and else from the networks."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nerfstudio_onthego.core.cache import cache_key
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from u4d_method.priors import detections
from u4d_method.priors.actors import estimate_unit, find_people, identify, track_objects, track_people
from u4d_method.priors.alignment import NOTICEABLE, is_astray, realign
from u4d_method.priors.body import Actor
from u4d_method.priors.masks import STRANGER, AnchorMasks, adopt_anchors, segment_anchors
from u4d_method.priors.supplied import FilesByFrame, find_keypoints, find_masks
from u4d_method.rig.footage import Footage
from u4d_method.rig.records import MIN_CAMERAS, Rig
from u4d_method.settings import MethodConfig

if TYPE_CHECKING:
    from u4d_method.priors.networks import Detector, PoseEstimator, Segmenter

REVISION = 1
"""Part of the masks' key: raise it when they come to be made differently."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Sources:
    """Models are loaded here, so that one that cannot be had is reported before the long work."""

    joints: "FilesByFrame | PoseEstimator"
    masks: "FilesByFrame | tuple[Detector, Segmenter]"

    @classmethod
    def of(cls, rig: Rig, settings: MethodConfig) -> Self:
        from u4d_method.priors.networks import Detector, PoseEstimator, Segmenter

        keypoints, masks = find_keypoints(rig), find_masks(rig)
        sources = cls(
            joints=keypoints or PoseEstimator(settings.pose_estimator),
            masks=masks or (Detector(settings.detector), Segmenter(settings.segmenter)),
        )
        known = sources.masks[0].classes if isinstance(sources.masks, tuple) else [detections.UNNAMED]
        if unknown := set(settings.keep_classes).difference(known):
            raise InputError(f"keep-classes names {min(unknown)}. Choose among: {', '.join(known)}.")
        return sources


@dataclass(frozen=True, kw_only=True, eq=False)
class Priors:
    footage: Footage
    """In metres."""
    metres_per_unit: float
    actors: list[Actor]
    masks: AnchorMasks

    @property
    def key(self) -> str:
        return self.masks.folder.name


def find_priors(rig: Rig, footage: Footage, sources: Sources, settings: MethodConfig, cache: Path) -> Priors:
    def find_boxes() -> detections.AnchorBoxes:
        if isinstance(sources.masks, tuple):
            return detections.detect_boxes(footage, sources.masks[0], cache)
        return detections.boxes_of_masks(footage, sources.masks)

    if isinstance(sources.joints, list):
        boxes, keypoints = None, detections.load_keypoints(rig, footage, sources.joints)
    else:
        boxes = find_boxes()
        keypoints = detections.estimate_keypoints(footage, boxes, sources.joints, cache)
    found = find_people(footage, keypoints)
    unit, unit_name = estimate_unit(found) if rig.metres_per_unit is None else (rig.metres_per_unit, None)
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
    if unit_name == "":
        say(f"The calibration is in no common unit. Judging by the people's size, one unit is {unit:.4g} m.")
    elif unit_name:
        say(f"Judging by the people's size, the calibration is in {unit_name}.")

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
        masks = segment_anchors(footage, actors, boxes, segmenter, folder(detector.identity, segmenter.identity))
    else:
        masks = adopt_anchors(footage, actors, sources.masks, folder(sources.masks))
    footage, errors = realign(footage, actors, keypoints, masks)
    for feed, error in zip(rig.feeds, errors, strict=True):
        if error > NOTICEABLE:
            say(f"{feed.name} misses the people by {100 * error:.1f} cm and is re-aimed. Consider calibrating again.")
    return Priors(footage=footage, metres_per_unit=unit, actors=actors, masks=masks)
