import itertools
import math
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nerfstudio_onthego.field.layout import GridLayout
from nerfstudio_onthego.field.network import HashGridNetwork, encode

SMALL = GridLayout(levels=4, coarsest=3, finest=40, log2_rows=9)


def lookup(point, table, level):
    """One level of Instant-NGP's encoding, a corner at a time, in 32-bit arithmetic."""
    sides = [math.ceil(3 * (40 / 3) ** (index / 3) - 1 - 1e-4) + 1 for index in range(4)]
    sizes = [min(-(-(side**3) // 8) * 8, 512) for side in sides]
    position = [value * (3 * (40 / 3) ** (level / 3) - 1) + 0.5 for value in point]
    side, total = sides[level], 0
    for corner in itertools.product((0, 1), repeat=3):
        x, y, z = (math.floor(value) + step for value, step in zip(position, corner, strict=True))
        weight = math.prod(1 - abs(value - at) for value, at in zip(position, (x, y, z), strict=True))
        hashed = (x ^ y * 2654435761 ^ z * 805459861) % 2**32
        row = (hashed if side**3 > sizes[level] else x + y * side + z * side**2) % sizes[level]
        total = total + weight * table.view(-1, 4)[sum(sizes[:level]) + row]
    return total


@given(st.tuples(*[st.floats(0, 1, width=32)] * 3))
def test_twin_is_the_published_encoding(point):
    table = torch.randn(SMALL.starts[-1] * 4)
    expected = torch.cat([lookup(point, table, level) for level in range(4)])
    torch.testing.assert_close(encode(torch.tensor([point]), table, SMALL)[0], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("count", "detail"), [(1, 4), (1000, 4), (257, 2.4), (128, 0.5)])
def test_network_matches_its_twin_on_outputs_and_gradients(device, count, detail):
    twin = HashGridNetwork(SMALL, hidden=16, outputs=5)
    torch.nn.init.normal_(twin.table)
    torch.nn.init.normal_(twin.b1)
    network = deepcopy(twin).to(device)
    points, upstream = (torch.rand(count, 3) * 1.2 - 0.1).clamp(0, 1), torch.randn(count, 5)
    expected, found = twin(points, detail, twin=True), network(points.to(device), detail)
    expected.backward(upstream)
    found.backward(upstream.to(device))
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-4)
    for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
        assert theirs.grad.abs().max() > 0
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-3, rtol=1e-3)


def test_points_outside_the_cube_touch_no_foreign_memory():
    network = HashGridNetwork(SMALL, hidden=16, outputs=2)
    points = torch.tensor([[math.nan] * 3, [math.inf, 0, 0], [-1e30, 5, -7], [0.5, 0.5, 0.5]])
    found = network(points)
    found.sum().backward()
    torch.testing.assert_close(found[-1], network(points[-1:], twin=True)[0])
