"""What changes as the field trains. All of it serves to let the photos agree on a shape before any is committed to."""

from dataclasses import dataclass
from typing import Self

SCOUTING = 0.2
"""The share of a reviewed run that only serves to find the distractors. The field then starts afresh, because the
shape that it took while they still counted does not heal."""


@dataclass(frozen=True)
class Stage:
    progress: float
    """The share of training done."""

    @classmethod
    def scouting(cls, progress: float) -> Self:
        """At a share of the whole run. It hurries through the start of a schedule half as long."""
        return cls(min(1.0, 2 * progress))

    @classmethod
    def after_scouting(cls, progress: float) -> Self:
        return cls(max(0.0, progress - SCOUTING) / (1 - SCOUTING))

    def _until(self, end: float) -> float:
        """Falls from 1 to 0 at the progress `end`."""
        return max(0.0, 1 - self.progress / end)

    @property
    def detail(self) -> float:
        """The share of the hash grid's levels in use. Coarse ones cannot paint a distractor that one photo sees."""
        return 1 - 0.5 * self._until(0.3)

    @property
    def exploration(self) -> float:
        """Samples spread evenly along a ray for each that follows the proposal, which at first knows nothing."""
        return 0.03 + 2 * self._until(0.3) ** 2

    @property
    def thin_range(self) -> float:
        """Density is thinned this near a camera, where each photo could be explained by a screen of its own."""
        return self._until(0.8)

    @property
    def background_noise(self) -> float:
        """A random background makes surfaces opaque; too early, it freezes them wherever the first fog lies."""
        return 1 - self._until(0.5)
