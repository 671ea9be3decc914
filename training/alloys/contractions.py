"""The basis of a moment tensor potential (Shapeev, 2016): all full contractions of moment tensors.

The tensor of radial function μ and rank n has the level 2 + 4μ + n, and a contraction has the sum of its
tensors' levels. Each contraction is a polynomial in the tensors' components. They are compiled together
into one list of multiplications that shares common factors, and that list runs forwards and backwards.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, permutations, product
from math import factorial, prod

import numba
import numpy as np

Powers = tuple[int, int, int]  # of x, y and z: one component of a symmetric tensor
# Each tensor's radial function, and how many indices each two tensors share.
Contraction = tuple[tuple[int, ...], tuple[int, ...]]
BLOCK_SIZE = 32  # atoms per vectorised block


@dataclass(frozen=True)
class Basis:
    """Values 0 … moments − 1 are the moments, the next is 1, and each step adds factor · left · right."""

    radial: np.ndarray  # (moments,) μ, ascending
    powers: np.ndarray  # (moments, 3)
    steps: np.ndarray  # (steps, 3) target, left, right
    factors: np.ndarray  # (steps,)
    outputs: np.ndarray  # (functions,) the values that are basis functions, the constant first
    levels: np.ndarray  # (functions,)

    def compute_functions(self, moments: np.ndarray) -> np.ndarray:
        """(atoms, functions) from (atoms, moments)."""
        return _run_program(moments, self.steps, self.factors, self.outputs, np.zeros((0, 0)))

    def compute_gradients(self, moments: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """(atoms, moments) the derivative of each atom's functions · coefficients (atoms, functions)."""
        return _run_program(moments, self.steps, self.factors, self.outputs, coefficients)


@cache
def build_basis(level: int) -> Basis:
    """Compile all contractions up to `level` into one list of multiplications."""
    connected = sorted(
        _list_connected(level), key=lambda contraction: (_compute_level(contraction), contraction)
    )
    polynomials = [_expand_polynomial(contraction) for contraction in connected]
    moments = sorted({moment for polynomial in polynomials for term in polynomial for moment in term})
    position = {moment: index for index, moment in enumerate(moments)}
    one = len(moments)
    steps: list[tuple[int, int, int, float]] = []

    def emit_steps(terms: list[tuple[int, int, float]]) -> int:
        target = steps[-1][0] + 1 if steps else one + 1
        steps.extend((target, *term) for term in terms)
        return target

    @cache
    def compile_polynomial(polynomial: tuple) -> int:
        """Horner's scheme: take each first factor out of the terms that have it."""
        remainders = defaultdict(list)
        for (first, *rest), factor in polynomial:
            remainders[first].append((tuple(rest), factor))
        terms = []
        for first, rest in remainders.items():
            (term, factor), *others = rest
            if others or len(term) > 1:
                terms.append(
                    (position[first], compile_polynomial(tuple((t, f / factor) for t, f in rest)), factor)
                )
            else:
                terms.append((position[first], position[term[0]] if term else one, factor))
        return emit_steps(terms)

    # Disconnected contractions are products of the connected ones.
    functions = [(one, 0)]
    for contraction, polynomial in zip(connected, polynomials, strict=True):
        value_index = compile_polynomial(tuple(sorted(polynomial.items())))
        own_level = _compute_level(contraction)
        for other, other_level in functions:  # the list grows during iteration, which yields the powers
            if other_level + own_level <= level:
                functions.append((emit_steps([(value_index, other, 1.0)]), other_level + own_level))
    outputs, levels = np.array(functions).T.copy()
    table = np.array(steps)
    radial, powers = map(np.array, zip(*moments, strict=True))
    return Basis(radial, powers, table[:, :3].astype(np.int64), table[:, 3].copy(), outputs, levels)


def _compute_level(contraction: Contraction) -> int:
    radial, shared = contraction
    return sum(2 + 4 * mu for mu in radial) + 2 * sum(shared)


def _list_connected(level: int) -> set[Contraction]:
    """Grown from single tensors, by sharing one more index or by attaching one more tensor."""
    found: set[Contraction] = set()
    frontier: set[Contraction] = {((mu,), ()) for mu in range((level + 2) // 4)}
    while frontier:
        found |= frontier
        extended = (larger for contraction in frontier for larger in _extend_contraction(contraction, level))
        frontier = {
            _canonicalise_contraction(larger) for larger in extended if _compute_level(larger) <= level
        } - found
    return found


def _extend_contraction(contraction: Contraction, level: int) -> Iterator[Contraction]:
    radial, shared = contraction
    count = len(radial)
    links = dict(zip(combinations(range(count), 2), shared, strict=True))
    for link in links:
        yield radial, tuple(indices + (other == link) for other, indices in links.items())
    for tensor, mu in product(range(count), range(level // 4)):
        attached = links | {(tensor, count): 1}
        yield (*radial, mu), tuple(attached.get(link, 0) for link in combinations(range(count + 1), 2))


def _canonicalise_contraction(contraction: Contraction) -> Contraction:
    radial, shared = contraction
    links = dict(zip(combinations(range(len(radial)), 2), shared, strict=True))
    return min(
        (
            tuple(radial[i] for i in order),
            tuple(links[min(pair), max(pair)] for pair in combinations(order, 2)),
        )
        for order in permutations(range(len(radial)))
    )


def _expand_polynomial(contraction: Contraction) -> Counter[tuple[tuple[int, Powers], ...]]:
    """Each product of components (μ, powers), and how often it occurs in the sum over all indices."""
    radial, shared = contraction
    links = list(combinations(range(len(radial)), 2))
    splits = [[(x, y, n - x - y) for x in range(n + 1) for y in range(n + 1 - x)] for n in shared]
    polynomial: Counter[tuple[tuple[int, Powers], ...]] = Counter()
    for chosen in product(*splits):
        powers = [(0, 0, 0)] * len(radial)
        for link, (x, y, z) in zip(links, chosen, strict=True):
            for tensor in link:
                powers[tensor] = (powers[tensor][0] + x, powers[tensor][1] + y, powers[tensor][2] + z)
        multiplicity = prod(factorial(sum(split)) // prod(map(factorial, split)) for split in chosen)
        term = sorted(zip(radial, powers, strict=True), key=lambda moment: (sum(moment[1]), moment))
        polynomial[tuple(term)] += multiplicity
    return polynomial


@numba.njit(cache=True, fastmath=True)
def _run_program(
    moments: np.ndarray, steps: np.ndarray, factors: np.ndarray, outputs: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """The basis functions, or with coefficients the gradient of their weighted sum."""
    atom_count, input_count = moments.shape
    backwards = len(coefficients) > 0
    result = np.empty((atom_count, input_count if backwards else len(outputs)))
    values = np.empty((steps[-1, 0] + 1, BLOCK_SIZE))
    gradients = np.empty_like(values)
    for start in range(0, atom_count, BLOCK_SIZE):
        lane_count = min(BLOCK_SIZE, atom_count - start)
        values[:] = 0
        values[input_count] = 1
        for lane in range(lane_count):
            for moment in range(input_count):
                values[moment, lane] = moments[start + lane, moment]
        for step in range(len(steps)):
            _add_product(
                values[steps[step, 0]], factors[step], values[steps[step, 1]], values[steps[step, 2]]
            )
        if backwards:
            gradients[:] = 0
            for lane in range(lane_count):
                for function, output in enumerate(outputs):
                    gradients[output, lane] = coefficients[start + lane, function]
            for step in range(len(steps) - 1, -1, -1):
                target, left, right = steps[step, 0], steps[step, 1], steps[step, 2]
                _add_product(gradients[left], factors[step], gradients[target], values[right])
                _add_product(gradients[right], factors[step], gradients[target], values[left])
        for lane in range(lane_count):
            for column in range(result.shape[1]):
                result[start + lane, column] = (
                    gradients[column, lane] if backwards else values[outputs[column], lane]
                )
    return result


@numba.njit(cache=True, fastmath=True, inline="always")
def _add_product(target: np.ndarray, factor: float, left: np.ndarray, right: np.ndarray) -> None:
    for lane in range(len(target)):
        target[lane] += factor * left[lane] * right[lane]
