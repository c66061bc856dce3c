"""Where each level of a hash grid lies in the one table, exactly as in tiny-cuda-nn."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

FEATURES = 4
"""Numbers a table row. Four fill a vector register, and halve the lookups of the usual two."""
PRIMES = (1, 2654435761, 805459861)


@dataclass(frozen=True, kw_only=True)
class GridLayout:
    levels: int
    coarsest: int
    finest: int
    log2_rows: int

    @property
    def growth(self) -> float:
        return (self.finest / self.coarsest) ** (1 / (self.levels - 1))

    @cached_property
    def scales(self) -> np.ndarray:
        """[levels]: a point x in the unit cube lies at x·scale + ½ in the level's lattice."""
        exponents = np.arange(self.levels, dtype=np.float32) * np.log2(np.float32(self.growth))
        return np.exp2(exponents) * np.float32(self.coarsest) - np.float32(1)

    @cached_property
    def sides(self) -> np.ndarray:
        """[levels]: lattice points along one axis. A level is hashed if their cube exceeds its rows."""
        return np.ceil(self.scales).astype(np.int64) + 1

    @cached_property
    def starts(self) -> np.ndarray:
        """[levels + 1]: each level's first row, then the number of rows."""
        return np.cumsum([0] + [min(8 * math.ceil(int(side) ** 3 / 8), 2**self.log2_rows) for side in self.sides])
