"""The hull energy at a composition as a small linear programme, compiled with numba.

Minimise Σ share·e_form over the phases within the composition's elements, such that the shares are not
negative and add up to the composition. The pure elements are a feasible start for the revised simplex
method, and its basis at the end is the decomposition.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dft.hull.index import PhaseIndex

SAME_ENERGY = 1e-6  # eV/atom: with the same composition, that makes two records one phase
_GAIN = 1e-10  # eV/atom: a phase less far below the facet does not enter it
_PIVOT = 1e-9

# No kernel allocates. Without reference counts on the arrays, the whole is about twice as fast.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_kernel = njit(cache=True, nogil=True, **_OPTIONS)
_inlined = njit(forceinline=True, **_OPTIONS)


class Workspace(NamedTuple):
    """Buffers for one programme of k elements and m phases. Matrices are flat, with rows of length k."""

    elements: np.ndarray  # (k,) rising atomic numbers
    slot: np.ndarray  # atomic number → index in `elements`
    target: np.ndarray  # (k,) atom fractions
    nodes: np.ndarray  # the subsystems that the index knows
    phases: np.ndarray  # (m,) indices in the `PhaseIndex`; the first k are the pure elements
    columns: np.ndarray  # (m, k) atom fractions
    costs: np.ndarray  # (m,) formation energies
    basis: np.ndarray  # (k,) indices in `phases`: the corners of the current facet
    inverse: np.ndarray  # (k, k) composition → shares of the corners
    shares: np.ndarray  # (k,)
    potentials: np.ndarray  # (k,) the facet's energy at each pure element
    direction: np.ndarray  # (k,) the entering phase as shares of the corners


def create_workspace(index: PhaseIndex, width: int) -> Workspace:
    """Allocate buffers for compositions of up to `width` elements. Unused pages take no memory."""
    k = min(width, 128)
    m = len(index.phases) + k
    return Workspace(
        elements=np.zeros(k, np.int64),
        slot=np.zeros(128, np.int64),
        target=np.empty(k),
        nodes=np.empty(len(index.spans), np.int32),
        phases=np.empty(m, np.int32),
        columns=np.empty(m * k),
        costs=np.empty(m),
        basis=np.empty(k, np.int64),
        inverse=np.empty(k * k),
        shares=np.empty(k),
        potentials=np.empty(k),
        direction=np.empty(k),
    )


@_inlined
def _count_bits(bits: np.uint64) -> int:
    count = 0
    while bits:  # compiles to one instruction
        bits &= bits - np.uint64(1)
        count += 1
    return count


@_inlined
def _set_target(work: Workspace, numbers: np.ndarray, amounts: np.ndarray) -> int:
    """Sort a composition into the workspace, merging repeats and skipping padding. Returns k."""
    k, total = 0, 0.0
    for i in range(len(numbers)):
        number, amount = numbers[i], amounts[i]
        if number == 0 or amount == 0:
            continue
        total += amount
        index = k
        while index and work.elements[index - 1] > number:
            index -= 1
        if index and work.elements[index - 1] == number:
            work.target[index - 1] += amount
            continue
        for j in range(k, index, -1):
            work.elements[j], work.target[j] = work.elements[j - 1], work.target[j - 1]
        work.elements[index], work.target[index] = number, amount
        k += 1
    for i in range(k):
        work.target[i] /= total
    return k


@_inlined
def _find_system(work: Workspace, k: int) -> tuple[np.uint64, np.uint64]:
    """The target's elements as 128 bits."""
    low = high = np.uint64(0)
    for i in range(k):
        bit = np.uint64(1) << np.uint64(work.elements[i] & 63)
        low, high = (low | bit, high) if work.elements[i] < 64 else (low, high | bit)
    return low, high


@_inlined
def _gather_phases(index: PhaseIndex, work: Workspace, k: int) -> int:
    """Copy out the phases within the target's elements. Returns m, or 0 if an element has no phase."""
    work.nodes[0] = 0
    known, m = 1, k
    for i in range(k):
        number = work.elements[i]
        work.slot[number] = i
        half, bit = number >> 6, np.uint64(1) << np.uint64(number & 63)
        for j in range(known):
            mask = index.child_masks[work.nodes[j], half]
            if not mask & bit:
                if j == 0:
                    return 0
                continue
            node = index.first_child[work.nodes[j], half] + _count_bits(mask & (bit - np.uint64(1)))
            work.nodes[known] = node
            known += 1
            start, stop, part = index.spans[node, 0], index.spans[node, 1], index.spans[node, 2]
            if j == 0 and start == stop:
                return 0
            for phase in range(start, stop):
                lowest_element = j == 0 and phase == start
                position = i if lowest_element else m
                m += not lowest_element
                work.phases[position], work.costs[position] = phase, index.e_form[phase]
                for row in range(k):
                    work.columns[position * k + row] = 0.0
                for _ in range(index.spans[node, 3]):
                    work.columns[position * k + work.slot[index.numbers[part]]] = index.fractions[part]
                    part += 1
    return m


@_inlined
def _compute_energy_above_plane(work: Workspace, k: int, column: int) -> float:
    """How far a phase lies above the current facet."""
    energy_above_plane = work.costs[column]
    for i in range(k):
        energy_above_plane -= work.potentials[i] * work.columns[column * k + i]
    return energy_above_plane


@_inlined
def _minimise_energy(work: Workspace, k: int, m: int) -> float:
    for i in range(k):
        work.basis[i], work.shares[i], work.potentials[i] = i, work.target[i], work.costs[i]
        for j in range(k):
            work.inverse[i * k + j] = i == j
    pivots = 0
    while True:
        # The deepest phase enters. That can cycle on a degenerate facet, and Bland's rule cannot.
        use_bland_rule = pivots > 50 * k
        entering, depth = -1, -_GAIN
        for column in range(m):
            energy_above_plane = _compute_energy_above_plane(work, k, column)
            if energy_above_plane < depth:
                entering, depth = column, energy_above_plane
                if use_bland_rule:
                    break
        if entering < 0:
            break
        leaving, step = 0, np.inf
        for i in range(k):
            rate = 0.0
            for j in range(k):
                rate += work.inverse[i * k + j] * work.columns[entering * k + j]
            work.direction[i] = rate
            ratio = max(work.shares[i], 0.0) / rate if rate > _PIVOT else np.inf
            if ratio < step or (use_bland_rule and ratio == step and work.basis[i] < work.basis[leaving]):
                leaving, step = i, ratio
        scale = 1.0 / work.direction[leaving]
        work.direction[leaving] -= 1.0
        for j in range(k):
            pivot = work.inverse[leaving * k + j] * scale
            work.potentials[j] += depth * pivot
            work.shares[j] -= step * work.direction[j]
            for i in range(k):
                work.inverse[i * k + j] -= work.direction[i] * pivot
        work.basis[leaving] = entering
        pivots += 1
    energy = 0.0
    for i in range(k):
        energy += work.shares[i] * work.costs[work.basis[i]]
    return energy


@_inlined
def _exclude_phase(work: Workspace, k: int, m: int, e_form: float) -> None:
    """Disable the phase that has the target's composition and this energy."""
    lowest_other = -1
    for column in range(m):
        same = abs(work.costs[column] - e_form) <= SAME_ENERGY
        for i in range(k):
            same = same and abs(work.columns[column * k + i] - work.target[i]) <= _PIVOT
        if same and column >= k:
            work.costs[column] = np.inf
        elif not same and lowest_other < 0:
            lowest_other = column
    if k == 1 and lowest_other >= 0:  # an element's only phase has to stay
        work.phases[0], work.costs[0] = work.phases[lowest_other], work.costs[lowest_other]


@_kernel
def compute_hull_energies(
    index: PhaseIndex, work: Workspace, numbers: np.ndarray, amounts: np.ndarray, energies: np.ndarray
) -> None:
    """Fill `energies` for the rows of `numbers` (n, width). `amounts` has n rows or one."""
    m, gathered = 0, (np.uint64(0), np.uint64(0))
    for row in range(len(energies)):
        k = _set_target(work, numbers[row], amounts[min(row, len(amounts) - 1)])
        system = _find_system(work, k)
        is_new_system, gathered = system != gathered, system
        if k == 4:  # the same steps, but the compiler unrolls them for a constant k
            m = _gather_phases(index, work, 4) if is_new_system else m
            energies[row] = _minimise_energy(work, 4, m) if m else np.nan
        else:
            m = _gather_phases(index, work, k) if is_new_system else m
            energies[row] = _minimise_energy(work, k, m) if m else np.nan


@_kernel
def drop_unstable(index: PhaseIndex, work: Workspace) -> None:
    """Keep in each system the phases that lie below the hull of those kept before them.

    Every corner of the hull stays, and few other phases do. Each phase is tested against the kept phases
    alone, so a system with a great many entries does not cost their square.
    """
    for node in range(len(index.spans)):
        start, stop = index.spans[node, 0], index.spans[node, 1]
        first, size = index.spans[node, 2], index.spans[node, 3]
        index.spans[node, 1] = min(start + 1, stop)  # the lowest stays untested
        m = -1
        for phase in range(start + 1, stop):
            part = first + (phase - start) * size
            k = _set_target(work, index.numbers[part : part + size], index.fractions[part : part + size])
            m = _gather_phases(index, work, k) if m < 0 else m
            if m and index.e_form[phase] < _minimise_energy(work, k, m) - _GAIN:
                kept = index.spans[node, 1]
                index.phases[kept], index.e_form[kept] = index.phases[phase], index.e_form[phase]
                for i in range(size):
                    index.fractions[first + (kept - start) * size + i] = index.fractions[part + i]
                index.spans[node, 1], m = kept + 1, -1


@_kernel
def decompose_rows(
    index: PhaseIndex,
    pruned: PhaseIndex,
    work: Workspace,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    distances: np.ndarray,
    corners: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Fill the signed distance of each row, and one corner and share for each of its elements."""
    order, offsets, numbers, fractions, e_form = rows
    m, gathered = 0, (np.uint64(0), np.uint64(0))
    for row in order:
        first, last = offsets[row], offsets[row + 1]
        k = _set_target(work, numbers[first:last], fractions[first:last])
        if _find_system(work, k) != gathered:
            m, gathered = _gather_phases(pruned, work, k), _find_system(work, k)
        distances[row] = e_form[row] - _minimise_energy(work, k, m) if m else np.nan
        positions = pruned.phases
        # Only a row on the hull can be one of its vertices. Without it, unstable phases may be vertices.
        if abs(distances[row]) <= SAME_ENERGY:
            m, gathered, positions = (
                _gather_phases(index, work, k),
                (np.uint64(0), np.uint64(0)),
                index.phases,
            )
            _exclude_phase(work, k, m, e_form[row])
            distances[row] = e_form[row] - _minimise_energy(work, k, m)
        for i in range(k if m else 0):
            corners[first + i], shares[first + i] = positions[work.phases[work.basis[i]]], work.shares[i]
