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
    use_joint: bool = True
    """Optimise each view's labels, depth and flow jointly; otherwise they stay as the priors give them."""
    use_key_frames: bool = True
    """Start each mesh at its best key frame and renew it where it fails; otherwise carry the first frame's."""
    use_refinement: bool = True
    """Refine each view's masks, depth and flow with the meshes."""
    detector: str = "facebook/detr-resnet-50"
    """A detector of COCO's classes: hub name or folder. Unused if the rig has masks/."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    """A SAM 2 model: hub name or folder. Unused if the rig has masks/."""
    pose_estimator: str = "usyd-community/vitpose-base-simple"
    """A ViTPose model: hub name or folder. Unused if the rig has keypoints/."""
    workers: int = 0
    """Processes to work in; 0 for one a core, as far as the memory goes. Unused with a scheduler."""
