"""The field's settings. This class's path is part of a run's stored format."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class FieldConfig:
    levels: int = 8
    coarsest: int = 16
    finest: int = 2048
    log2_rows: int = 17
    hidden: int = 64
    proposal_side: int = 128
    bins: int = 96
    samples: int = 16
    eval_samples: int = 24
    exploration: float = 0.03
    near: float = 0.05
    first_levels: float = 3
    detail_until: float = 0.3
    distortion: float = 0.002
    damp: float = 1.0
    specular: float = 0.001
    decay: float = 0.0
