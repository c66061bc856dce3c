"""What users can choose. The class path is stored in config.yml."""

from dataclasses import dataclass


@dataclass
class MethodConfig:
    """How U4D reconstructs a recording."""

    resolution: int = 960
    """Pictures with a longer side than this are scaled down for the work. Exports have the input's size."""
    keep_classes: tuple[str, ...] = ()
    """COCO classes, such as chair, that become instances even if they never move."""
    use_pose: bool = True
    """Include the energy's two pose terms."""
    use_motion: bool = True
    """Include the energy's flow term, motion regulariser and smoothness over time."""
    use_semantics: bool = True
    """Include the energy's semantic term."""
    detector: str = "facebook/detr-resnet-50"
    """A detector of COCO's classes: hub name or folder. Unused if the rig has masks/."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """A SAM 2 model: hub name or folder. Unused if the rig has masks/."""
    pose_estimator: str = "usyd-community/vitpose-base-simple"
    """A ViTPose model: hub name or folder. Unused if the rig has keypoints/."""
    workers: int = 0
    """Processes to work in; 0 for one a core."""
