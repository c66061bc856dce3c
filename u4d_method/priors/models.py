"""The networks by name. A handle is cheap to send to a worker, which loads the network when it first needs it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from nerfstudio_onthego.core.cache import cache_key

Kind = Literal["Detector", "Segmenter", "PoseEstimator"]


@dataclass(frozen=True)
class Model:
    kind: Kind
    """Its class in `networks.py`."""
    name: str
    identity: str
    """For cache keys: a hub name, or what a folder holds."""

    @classmethod
    def named(cls, kind: Kind, name: str) -> "Model":
        if not Path(name).is_dir():
            return cls(kind, name, name)
        return cls(kind, str(Path(name).resolve()), cache_key(sorted(filter(Path.is_file, Path(name).iterdir()))))

    def __call__(self, *arguments: Any) -> Any:
        return _load(self)(*arguments)

    def classes(self) -> list[str]:
        """Those of a detector, and none of the others. Raises if the network cannot be had."""
        return getattr(_load(self), "classes", [])


@cache
def _load(model: Model) -> Any:
    from u4d_method.priors import networks

    return getattr(networks, model.kind)(model.name)


def unload_models() -> None:
    _load.cache_clear()
