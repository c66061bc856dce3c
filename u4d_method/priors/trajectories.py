"""Findings of single instants, joined into steady trajectories."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import spsolve

from u4d_method.priors.association import Finding
from u4d_method.priors.body import LIMBS, MIRRORED, MIRRORED_TOGETHER

Trajectory = dict[int, Finding]
"""By frame, in order."""

LONGEST_GAP = 0.5
"""Seconds for which a trajectory is bridged."""
_STEP = 0.25
"""Metres by which a finding may miss its forecast at once."""
_SMOOTHING_HERTZ = 4.0
_SWAP_PRICE = 0.01
"""Metres a frame for overruling the views, so that one odd frame cannot mirror the rest of a take."""


def link(findings: dict[int, list[Finding]], frame_rate: float, *, speed: float) -> list[Trajectory]:
    """Match each frame's findings to the forecasts, which lose `speed` metres of certainty a second."""
    trajectories: list[Trajectory] = []
    live: list[Trajectory] = []
    for frame, found in findings.items():
        live = [past for past in live if frame - next(reversed(past)) <= LONGEST_GAP * frame_rate]
        misses, limits = np.zeros((len(live), len(found))), np.zeros((len(live), 1))
        for row, past in enumerate(live):
            latest = reversed(past)
            last = next(latest)
            before = next(latest, last)
            velocity = np.median(past[last].joints - past[before].joints, axis=0) / max(last - before, 1)
            forecast = past[last].joints + velocity * min(frame - last, last - before)
            limits[row] = _STEP + speed * (frame - last) / frame_rate
            # A person's sides may be swapped, and an object may have bounced.
            other, doubt = (forecast[MIRRORED], 0) if len(forecast) > 1 else (past[last].joints, _STEP / 2)
            for column, finding in enumerate(found):
                distances = np.median(np.linalg.norm(finding.joints - np.array([forecast, other]), axis=-1), axis=1)
                misses[row, column] = min(distances[0], distances[1] + doubt)
        # Long trajectories come first, so that a stray finding cannot take one over.
        seniority = np.array([0.02 * min(len(past), 5) for past in live])[:, None]
        rows, columns = linear_sum_assignment(np.where(misses < limits, misses - seniority, 1e3))
        owners = {c: live[r] for r, c in zip(rows, columns, strict=True) if misses[r, c] < limits[r, 0]}
        for column, finding in enumerate(found):
            if column in owners:
                owners[column][frame] = finding
            else:
                trajectories.append({frame: finding})
                live.append(trajectories[-1])
    return trajectories


def keep_sides(trajectory: Trajectory) -> Trajectory:
    """Undo the swaps of left and right that most views of a frame made at once, and that no vote among them finds."""
    joints, confidence = (
        np.array([getattr(f, name) for f in trajectory.values()]) for name in ("joints", "confidence")
    )
    for part in MIRRORED_TOGETHER:
        centred = joints - joints[:, part].mean(1, keepdims=True)
        plain, crossed = (
            np.linalg.norm(centred[1:, order] - centred[:-1, part], axis=-1).mean(1) for order in (part, MIRRORED[part])
        )
        swapped = _cheapest_swaps(plain, 2 * crossed)
        joints[swapped, part], confidence[swapped, part] = (v[swapped][:, MIRRORED[part]] for v in (joints, confidence))
    found = zip(trajectory.items(), joints, confidence, strict=True)
    return {frame: replace(finding, joints=j, confidence=c) for (frame, finding), j, c in found}


def _cheapest_swaps(keeping: np.ndarray, changing: np.ndarray) -> np.ndarray:
    """Which frames to swap, by Viterbi's algorithm, given what each step costs if it keeps or changes the choice."""
    own = np.array([0, _SWAP_PRICE])
    costs, changed = own, []
    for keep, change in zip(keeping, changing, strict=True):
        changed.append(costs[::-1] + change < costs + keep)
        costs = np.minimum(costs[::-1] + change, costs + keep) + own
    states = [int(costs.argmin())]
    for step in reversed(changed):
        states.append(states[-1] ^ int(step[states[-1]]))
    return np.array(states[::-1], bool)


def smooth_skeleton(joints: np.ndarray, confidence: np.ndarray, frame_rate: float) -> np.ndarray:
    """Joints [frames, 17, 3] with little acceleration and constant limb lengths. Gaps have confidence 0."""
    frames = len(joints)
    step = sparse.csr_array(sparse.eye(frames - 1, frames, k=1) - sparse.eye(frames - 1, frames))
    bend = step[1:] - step[:-1]
    stiffness = (frame_rate / (2 * np.pi * _SMOOTHING_HERTZ)) ** 4 * (bend.T @ bend) + 1e-2 * (step.T @ step)

    def fit(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        columns = zip(targets.swapaxes(0, 1), weights.T + 1e-6, strict=True)
        return np.stack([spsolve((stiffness + sparse.diags(w)).tocsc(), w[:, None] * t) for t, w in columns], axis=1)

    smooth = fit(joints, confidence)
    for _ in range(3):
        weights = confidence / (1 + np.sum((joints - smooth) ** 2, axis=-1) / 0.06**2)
        smooth = fit(joints, weights)
    for _ in range(10):
        for upper, lower in LIMBS:
            limb = smooth[:, lower] - smooth[:, upper]
            length = np.linalg.norm(limb, axis=-1, keepdims=True) + 1e-9
            excess = limb * (1 - np.median(length) / length)
            share = ((weights[:, upper] + 0.01) / (weights[:, upper] + weights[:, lower] + 0.02))[:, None]
            smooth[:, lower] -= 0.5 * share * excess
            smooth[:, upper] += 0.5 * (1 - share) * excess
    return smooth
