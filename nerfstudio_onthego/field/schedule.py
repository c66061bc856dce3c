"""What changes as the field trains. All of it serves to let the photos agree on a shape before any is committed to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    progress: float
    """The share of training done."""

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
