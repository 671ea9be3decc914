"""BFGS with a trust radius, for many small independent problems at once."""

from collections.abc import Callable

import numpy as np

# From the indices of some problems and their coordinates to energies (eV/atom, infinite where undefined),
# gradients, and whether the forces are within their tolerance.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

ENERGY_TOLERANCE = 5e-5  # eV/atom that the next step is predicted to gain
_INITIAL_RADIUS, _MAX_RADIUS, _MIN_RADIUS = 0.2, 0.25, 1e-5
_MIN_CUBIC_STEP = 0.01  # over a shorter one, the energy's rounding error hides the cubic term
_ENERGY_NOISE = 5e-6  # eV/atom, from float32


def minimise_batch(
    objective: Objective, stiffness: np.ndarray, step_weights: np.ndarray, max_steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minimise each problem from the origin. Converged problems leave the batch.

    Args:
        objective: The functions to minimise.
        stiffness: (problems, coordinates), the first estimate of the Hessian's diagonal.
        step_weights: (problems, coordinates). No component of a step, times this, exceeds the trust radius.
        max_steps: A problem that needs more has not converged.

    Returns:
        The energies, the coordinates, and a mask of the converged problems.
    """
    coordinates, active = np.zeros(stiffness.shape), np.arange(len(stiffness))
    energies, gradients, is_balanced = objective(active, coordinates)
    radii, converged = np.full(len(active), _INITIAL_RADIUS), np.zeros(len(active), bool)
    active = active[np.isfinite(energies)]
    inverse_hessians = np.eye(stiffness.shape[1]) / stiffness[active, None]
    for step_count in range(max_steps + 1):
        steps = -np.matvec(inverse_hessians, gradients[active])
        converged[active] = is_balanced[active] & (
            -np.vecdot(steps, gradients[active]) / 2 < ENERGY_TOLERANCE
        )
        remaining = ~converged[active] & (radii[active] > _MIN_RADIUS)
        if not remaining.any() or step_count == max_steps:
            break
        active, steps, inverse_hessians = active[remaining], steps[remaining], inverse_hessians[remaining]
        lengths = np.maximum(np.linalg.norm(steps, axis=1), np.abs(steps * step_weights[active]).max(axis=1))
        steps *= np.minimum(1, radii[active] / lengths)[:, None]
        lengths = np.minimum(lengths, radii[active])
        new_energies, new_gradients, new_balanced = objective(active, coordinates[active] + steps)
        accepted = new_energies < energies[active] + _ENERGY_NOISE
        changes = np.where(np.isfinite(new_energies)[:, None], new_gradients - gradients[active], 0)
        factors = _estimate_curvature_ratios(
            steps, gradients[active], changes, new_energies - energies[active]
        )
        changes *= np.where(accepted & (lengths > _MIN_CUBIC_STEP), factors, 1)[:, None]
        _update_inverse_hessians(inverse_hessians, steps, changes, accepted)
        radii[active] = np.where(accepted, np.minimum(1.5 * radii[active], _MAX_RADIUS), lengths / 2)
        moved = active[accepted]
        coordinates[moved] += steps[accepted]
        energies[moved], gradients[moved] = new_energies[accepted], new_gradients[accepted]
        is_balanced[moved] = new_balanced[accepted]
    return energies, coordinates, converged


def _estimate_curvature_ratios(
    steps: np.ndarray, gradients: np.ndarray, changes: np.ndarray, energy_changes: np.ndarray
) -> np.ndarray:
    """The curvature near each step's end over its mean, from the cubic through both energies and slopes.

    This is the modified secant equation of Zhang, Deng and Chen, J. Optim. Theory Appl. 102, 147 (1999).
    """
    curvatures = np.vecdot(steps, changes)
    excess = np.nan_to_num(np.vecdot(steps, gradients) + curvatures / 2 - energy_changes, neginf=0)
    return np.clip(1 + 5 * excess / np.where(curvatures > 1e-9, curvatures, np.inf), 0.5, 2.5)


def _update_inverse_hessians(
    inverse: np.ndarray, steps: np.ndarray, changes: np.ndarray, accepted: np.ndarray
) -> None:
    """The BFGS update; where the curvature is not positive, a longer step after a success, else a shorter."""
    curvatures = np.vecdot(steps, changes)
    is_convex = curvatures > 1e-10
    inverse[~is_convex] *= np.where(accepted[~is_convex], 2.0, 0.5)[:, None, None]
    scaled = steps * (is_convex / np.where(is_convex, curvatures, 1))[:, None]
    predicted = np.matvec(inverse, changes)
    half = (steps + np.vecdot(predicted, changes)[:, None] * scaled) / 2 - predicted
    inverse += np.stack([scaled, half], axis=2) @ np.stack([half, scaled], axis=1)
