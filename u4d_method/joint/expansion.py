"""α-expansion: each move offers every site a new value, and a minimum cut decides who takes it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import maxflow
import numpy as np
from numba import njit


class State(NamedTuple):
    """One answer for all sites."""

    label: np.ndarray
    """int32; 0 is the background."""
    depth: np.ndarray
    """int32: which sample along the ray, or `UNKNOWN`."""
    flow: np.ndarray
    """float32 [sites, 2]"""

    def taking(self, other: "State", where: np.ndarray) -> "State":
        return State(
            np.where(where, other.label, self.label),
            np.where(where, other.depth, self.depth),
            np.where(where[:, None], other.flow, self.flow),
        )


class Energy(Protocol):
    @property
    def edges(self) -> np.ndarray:
        """int32 [edges, 2]"""

    def unary(self, state: State) -> np.ndarray:
        """[sites]; infinite where the state is not allowed."""

    def surcharge(self, kept: State, kept_unary: np.ndarray, offered: State) -> np.ndarray:
        """[sites]: the offer's unary cost minus `kept_unary`."""

    def pairwise(self, kept: State, offered: State) -> np.ndarray:
        """[edges, 2, 2]: the cost if the first and the second site keep (0) or take (1)."""


Move = Callable[[State], State]


def total_energy(energy: Energy, state: State) -> float:
    return float(energy.unary(state).sum(dtype=float) + energy.pairwise(state, state)[:, 0, 0].sum(dtype=float))


def descend(energy: Energy, state: State, moves: Iterable[Move], *, sweeps: int, enough: float = 0) -> Iterator[State]:
    """Yield the start and the state after each move. A move that gains at most `enough` a site is not tried again."""
    yield state
    unary, moves = energy.unary(state), list(moves)
    for _ in range(sweeps):
        useful = []
        for move in moves:
            offered = move(state)
            surcharge = energy.surcharge(state, unary, offered)
            takes, gain = best_move(surcharge, energy.edges, energy.pairwise(state, offered))
            state, unary = state.taking(offered, takes), np.where(takes, unary + surcharge, unary)
            if gain > enough * len(unary):
                useful.append(move)
            yield state
        moves = useful


def best_move(surcharge: np.ndarray, edges: np.ndarray, pairwise: np.ndarray) -> tuple[np.ndarray, float]:
    """Which sites take the offer, given what taking adds to their unary cost, and at least how much that gains.

    Exact where all pairs are submodular. Other pairs have their two mixed costs raised until they are; that bounds
    the energy from above and is tight where nobody takes, so the energy cannot rise.
    """
    sites, bias, first, second, capacity = _reduce(surcharge.astype(np.float64), edges, pairwise)
    takes = np.zeros(len(surcharge), bool)
    if not len(sites):
        return takes, 0.0
    graph = maxflow.GraphFloat(len(sites), len(capacity))
    nodes = graph.add_nodes(len(sites))
    graph.add_grid_tedges(nodes, bias.clip(min=0), (-bias).clip(min=0))
    if len(capacity):
        graph.add_edges(first, second, capacity, capacity)
    gain = (-bias).clip(min=0).sum() - graph.maxflow()
    takes[sites] = graph.get_grid_segments(nodes)
    return takes, gain


def grid_edges(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 8-connected pairs [edges, 2] among a mask's pixels, numbered as in `image[mask]`, and their lengths."""
    padded = np.pad(mask, 1)
    sites, width = np.flatnonzero(padded), padded.shape[1]
    number = np.full(padded.size, -1, np.int32)
    number[sites] = np.arange(len(sites))
    neighbours = number[sites[:, None] + (1, width, width - 1, width + 1)]
    site, direction = np.nonzero(neighbours >= 0)
    lengths = np.where(direction < 2, 1, np.sqrt(2)).astype(np.float32)
    return np.column_stack([site, neighbours[site, direction]]).astype(np.int32), lengths


@njit(cache=True)
def _reduce(bias: np.ndarray, edges: np.ndarray, pairwise: np.ndarray) -> tuple[np.ndarray, ...]:
    """The move as a cut with symmetric capacities, without the sites that no choice of their neighbours would sway."""
    capacity, sway = np.empty(len(edges)), np.zeros(len(bias))
    for e in range(len(edges)):
        p, q = edges[e, 0], edges[e, 1]
        a, b, c, d = pairwise[e, 0, 0], pairwise[e, 0, 1], pairwise[e, 1, 0], pairwise[e, 1, 1]
        bias[p] += ((d - a) + (c - b)) / 2
        bias[q] += ((d - a) - (c - b)) / 2
        capacity[e] = max((b - a) + (c - d), 0.0) / 2
        sway[p] += capacity[e]
        sway[q] += capacity[e]
    sites = np.flatnonzero(bias < sway - 1e-6)
    node = np.full(len(bias), -1, np.int32)
    node[sites] = np.arange(len(sites))
    first, second, count = np.empty(len(edges), np.int32), np.empty(len(edges), np.int32), 0
    for e in range(len(edges)):
        p, q = edges[e, 0], edges[e, 1]
        if node[p] < 0 or node[q] < 0:
            bias[p] += capacity[e]
            bias[q] += capacity[e]
        elif capacity[e] > 0:
            first[count], second[count], capacity[count] = node[p], node[q], capacity[e]
            count += 1
    return sites, bias[sites], first[:count], second[:count], capacity[:count]
