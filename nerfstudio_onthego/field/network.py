"""A multi-resolution hash grid with a one-layer MLP: from points in the unit cube to a few numbers each."""

import math
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from nerfstudio_onthego.field.layout import FEATURES, PRIMES, GridLayout


def encode(points: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    """The plain-torch twin of the compiled encodings: [points, 3] to [points, levels · features]."""
    scales, sides, starts, primes, corners = _constants(layout, points.device)
    lattice = points[:, None, None] * scales[:, None, None] + 0.5
    below = lattice.floor()
    weights = torch.where(corners == 1, lattice - below, 1 - (lattice - below)).prod(-1)
    vertices = below.long() + corners
    x, y, z = vertices.unbind(-1)
    hash_x, hash_y, hash_z = (vertices * primes).unbind(-1)
    sides, rows = sides[:, None], starts.diff()[:, None]
    index = torch.where(sides**3 > rows, hash_x ^ hash_y ^ hash_z, x + sides * (y + sides * z)) % rows
    found = table.view(-1, FEATURES).index_select(0, (index + starts[:-1, None]).flatten())
    return (found.view(*weights.shape, FEATURES) * weights[..., None]).sum(2).flatten(1)


@cache
def _constants(layout: GridLayout, device: torch.device) -> list[Tensor]:
    corners = [[corner >> axis & 1 for axis in range(3)] for corner in range(8)]
    values = layout.scales, layout.sides, layout.starts, PRIMES, corners
    return [torch.as_tensor(value, device=device) for value in values]


@cache
def _tiny_cuda_encoding(layout: GridLayout) -> nn.Module | None:
    if not find_spec("tinycudann"):
        return None
    import tinycudann

    settings = {
        "otype": "HashGrid",
        "n_levels": layout.levels,
        "n_features_per_level": FEATURES,
        "log2_hashmap_size": layout.log2_rows,
        "base_resolution": layout.coarsest,
        "per_level_scale": layout.growth,
    }
    return tinycudann.Encoding(3, settings, dtype=torch.float32)


class HashGridNetwork(nn.Module):
    """The same parameters serve every implementation, so a checkpoint moves between devices."""

    def __init__(self, layout: GridLayout, *, hidden: int, outputs: int) -> None:
        super().__init__()
        self.layout = layout
        self.table = nn.Parameter(torch.empty(layout.starts[-1] * FEATURES).uniform_(-1e-4, 1e-4))
        self.w1 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(layout.levels * FEATURES, hidden)))
        self.b1 = nn.Parameter(torch.zeros(hidden))
        self.w2 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(hidden, outputs)))

    def forward(self, points: Tensor, detail: float = math.inf, *, twin: bool = False) -> Tensor:
        """`detail` is how many levels count, coarsest first; a fraction fades the next one in."""
        levels = math.ceil(min(detail, self.layout.levels))
        fade = (detail - torch.arange(levels, device=points.device)).clamp(max=1).repeat_interleave(FEATURES)
        w1 = self.w1[: len(fade)] * fade[:, None]
        if points.is_cpu and not twin:
            from nerfstudio_onthego.field.grid_kernels import GridNetwork

            return GridNetwork.apply(points, self.table, w1, self.b1, self.w2, self.layout)
        if not twin and (encoding := _tiny_cuda_encoding(self.layout)):
            encoded = torch.func.functional_call(encoding, {"params": self.table}, (points,))
        else:
            encoded = encode(points, self.table, self.layout)
        return torch.addmm(self.b1, encoded[:, : len(w1)], w1).relu() @ self.w2
