"""Each term against values worked out by hand, and α-expansion against exhaustive search."""

from dataclasses import asdict, replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from u4d_method.joint import terms
from u4d_method.joint.energy import JointEnergy, Weights
from u4d_method.joint.expansion import State, best_move, descend, grid_edges, total_energy
from u4d_method.joint.stereo import windowed_ncc
from u4d_method.joint.terms import UNKNOWN
from u4d_method.settings import MethodConfig

SEEDS = st.integers(0, 10_000)


def test_depth_takes_the_two_best_cameras_and_prices_unknown():
    correlation = np.array([[1, np.nan, np.nan], [0.6, 0.8, np.nan], [-1, np.nan, np.nan]])[:, None]
    assert_allclose(terms.depth_term(correlation), [[0.1, 0.3, 0.5, terms.UNKNOWN_PRICE]])


def test_ncc_matches_numpy_and_ignores_exposure():
    first, noise = np.random.default_rng(0).normal(0, 40, (2, 9, 9)).astype(np.float32)
    at = np.zeros((9, 9), bool)
    at[4, 4] = True
    found = windowed_ncc(first, np.dstack([0.7 * first + 9, first + noise]), np.ones((9, 9), np.float32), at)
    expected = np.corrcoef(first[1:8, 1:8].ravel(), (first + noise)[1:8, 1:8].ravel())[0, 1]
    assert_allclose(found, [[1, expected]], atol=3e-3)


def test_anchor_is_truncated_linear_and_silent_without_one():
    assert_allclose(terms.anchor_term(np.array([2, 2.015, 3, 2]), np.array([2, 2, 2, np.nan])), [0, 0.5, 1, 0])


def test_appearance_is_a_bounded_log_ratio():
    assert_allclose(terms.appearance_term(np.log([[0.2], [0.1], [1e-9]])).ravel(), [0, np.log(2), 6])


def test_semantic_is_minus_log_probability():
    assert_allclose(terms.semantic_term(np.array([0.98, 0.48, 0])), [0, np.log(2), np.log(50)], atol=1e-12)


def test_flow_adds_both_views_and_the_window():
    now = np.full((3, 3), 100.0)
    own = terms.brightness_change(now, now + np.array([[0], [10], [0]]))
    other = terms.brightness_change(now, now + np.array([[np.nan], [30], [0]]))
    flow = np.array([[3.0, 0], [0, 0], [0, 6]])
    assert_allclose(terms.flow_term(own, other, flow, np.zeros(2), 4.0), [0, 0.5 + 0.375, 0.5], rtol=1e-6)


def test_smoothness_is_a_truncated_metric():
    cost = np.array([[terms.smoothness_term(a, b) for b in range(UNKNOWN + 1)] for a in range(UNKNOWN + 1)])
    assert_allclose(cost[terms.ON_SHAPE, [terms.ON_SHAPE, terms.ON_SHAPE + 2, UNKNOWN - 1, UNKNOWN]], [0, 0.5, 1, 1])
    assert (cost == cost.T).all() and (cost[:, None] <= cost[:, :, None] + cost + 1e-6).all()


def test_contrast_is_cheap_across_an_edge():
    assert_allclose(terms.contrast_term(np.zeros((3, 3)), np.outer([0, 12, 200], [1, 1, 1])), [1, 0.6656, 0.15], 1e-3)


def test_regulariser_is_quadratic_and_weighted_by_decisiveness():
    assert_allclose([terms.regulariser_term(0.3, 0.4), terms.regulariser_term(5.0, 0.0)], [0.25, 1])
    assert_allclose(terms.decisiveness(np.array([[1, 1, 0], [1, 3, 9]])), [0.2, 0.5, 1])


def test_pose_circle_grows_with_confidence():
    from_axis = np.array([0, 0.04, 0.04, 0.2])
    assert_allclose(terms.pose_label_term(from_axis - 0.1, 0.1, np.array([1, 1, 0.5, 1])), [1, 0.5, 0, 0], atol=1e-4)


def test_pose_motion_allows_for_the_joints_noise():
    flow = np.array([[1.0, 0], [0, 3], [9, 9]])
    assert_allclose(terms.pose_motion_term(flow, np.zeros(2), np.array(0.8), 2.0), [0, 0.4, 0.8])


def test_pose_position_is_free_inside_the_capsules():
    assert_allclose(terms.pose_position_term(np.array([-0.05, 0.04, 1]), np.array(0.5)), [0, 0.25, 0.5])


def test_pose_rigidity_measures_metres():
    flow = np.array([[1.0, 1], [1, 3]])
    assert_allclose(terms.pose_rigidity_term(flow, np.ones(2), np.array(0.005)), [0, 0.5])


@pytest.mark.parametrize(
    ("switch", "zeroed"),
    [
        ("use_pose", {"pose_label", "pose_motion", "pose_position", "pose_rigidity"}),
        ("use_motion", {"flow", "regulariser", "temporal"}),
        ("use_semantics", {"semantic"}),
    ],
)
def test_switches(switch, zeroed):
    assert {
        name for name, value in asdict(Weights().under(MethodConfig(**{switch: False}))).items() if not value
    } == zeroed


def test_edges_are_the_eight_neighbours():
    mask = np.random.default_rng(0).random((5, 6)) < 0.7
    cells = np.argwhere(mask)
    edges, lengths = grid_edges(mask)
    expected = {(p, q) for p in range(len(cells)) for q in range(p) if np.abs(cells[p] - cells[q]).max() == 1}
    assert sorted((q, p) for p, q in edges) == sorted(expected)
    assert_allclose(lengths, np.linalg.norm(cells[edges[:, 0]] - cells[edges[:, 1]], axis=1), rtol=1e-6)


def random_energy(random, shape, labels):
    edges, _ = grid_edges(np.ones(shape, bool))
    return JointEnergy(
        weights=Weights(),
        by_label=random.uniform(0, 3, (labels, np.prod(shape))),
        by_depth=random.uniform(0, 1, (labels, np.prod(shape), UNKNOWN + 1)),
        motion=None,
        edges=edges,
        edge_weights=random.uniform(0, 0.6, (len(edges), 3)).astype(np.float32),
    )


def state_of(label, depth=0, flow=0):
    count = len(label)
    return State(
        np.int32(label), np.zeros(count, np.int32) + depth, np.zeros((count, 2), np.float32) + np.float32(flow)
    )


def expansions(labels):
    return [lambda state, a=a: state._replace(label=np.full_like(state.label, a)) for a in range(labels)]


@given(SEEDS)
def test_a_submodular_move_is_the_best_of_all(seed):
    random, (edges, _) = np.random.default_rng(seed), grid_edges(np.ones((3, 3), bool))
    surcharge, pairwise = random.normal(0, 2, 9), random.random((len(edges), 2, 2), np.float32)
    pairwise[:, 0, 1] += np.maximum(pairwise[:, 0, 0] + pairwise[:, 1, 1] - pairwise[:, 0, 1] - pairwise[:, 1, 0], 0)
    surcharge[random.integers(9)] = np.inf

    def cost(takes):
        return surcharge[takes > 0].sum() + pairwise[np.arange(len(edges)), *takes[edges.T]].sum(dtype=float)

    takes, gain = best_move(surcharge, edges, pairwise)
    best = min(cost(np.array(choice)) for choice in product((0, 1), repeat=9))
    assert_allclose([cost(takes.astype(int)), cost(np.zeros(9, int)) - gain], best, atol=1e-4)


@given(SEEDS)
def test_two_labels_reach_the_global_minimum(seed):
    energy = random_energy(np.random.default_rng(seed), (2, 4), 2)
    *_, found = descend(energy, state_of([0] * 8), expansions(2), sweeps=2)
    best = min(total_energy(energy, state_of(label)) for label in product(range(2), repeat=8))
    assert total_energy(energy, found) == pytest.approx(best, abs=1e-4)


@given(SEEDS)
def test_labels_and_depths_come_close_to_the_global_minimum(seed):
    energy, values = random_energy(np.random.default_rng(seed), (2, 2), 2), list(product(range(2), (0, 3, UNKNOWN)))
    energy = replace(energy, edge_weights=energy.edge_weights[:, [0, 0, 0]])  # A metric, as α-expansion's bound needs.
    moves = [lambda _, value=value: state_of([value[0]] * 4, value[1]) for value in values]
    *_, found = descend(energy, state_of([0] * 4), moves, sweeps=8, enough=-1)
    best = min(total_energy(energy, state_of(*np.int32(choice).T)) for choice in product(values, repeat=4))
    assert best - 1e-4 <= total_energy(energy, found) <= 1.1 * best


@given(SEEDS)
def test_the_energy_never_rises_under_any_offer(seed):
    random = np.random.default_rng(seed)
    energy = random_energy(random, (6, 6), 3)

    def anything(_=None):
        depth = random.integers(UNKNOWN + 1, size=36, dtype=np.int32)
        return state_of(random.integers(3, size=36), depth, random.normal(0, 0.5, (36, 2)))

    energies = [total_energy(energy, state) for state in descend(energy, anything(), [anything] * 12, sweeps=1)]
    assert (np.diff(energies) <= 1e-4).all() and energies[-1] < energies[0]
