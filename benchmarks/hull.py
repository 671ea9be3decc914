"""The hull against pymatgen, core for core: the whole ABC2D space, and every Materials Project entry.

pymatgen is timed on a random sample of chemical systems, which also checks that the two agree.
"""

import resource
import warnings
from collections import defaultdict
from itertools import combinations

import numpy as np
import pyarrow.parquet as pq
from harness import create_parser, print_figures, time_call
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from dft.core.elements import NUMBERS, PEROVSKITE_ELEMENTS, SYMBOLS, parse_formula
from dft.hull import Hull, load_reference


class Peer:
    """pymatgen at its best: it receives each system's entries, with only the stable ones of subsystems."""

    def __init__(self, hull):
        self.hull = hull
        self.stable = set(hull.find_stable_phases(hull.elements))
        self.systems = defaultdict(list)
        for phase, formula in enumerate(hull.formulas):
            self.systems[tuple(sorted(parse_formula(formula)))].append(phase)

    def build_entry(self, phase):
        composition = Composition(self.hull.formulas[phase])
        return PDEntry(composition, self.hull.e_form[phase] * composition.num_atoms)

    def list_entries(self, system):
        """Those of the system itself, and those of its subsystems."""
        parts = (part for size in range(1, len(system)) for part in combinations(system, size))
        subsystem_entries = [
            phase for part in parts for phase in self.systems.get(part, []) if phase in self.stable
        ]
        return [self.build_entry(phase) for phase in self.systems.get(system, [])], [
            *map(self.build_entry, subsystem_entries)
        ]


def measure_whole_space(path, sample, random):
    hull, loading = time_call(lambda: load_reference(path).hull)
    _, indexing = time_call(lambda: hull.energy([[1]], [1]))
    systems = np.array([*combinations([NUMBERS[symbol] for symbol in PEROVSKITE_ELEMENTS], 4)], np.uint8)
    numbers, amounts = systems.repeat(4, axis=0), np.tile(1 + np.eye(4), (len(systems), 1))
    energies, seconds = time_call(lambda: hull.energy(numbers, amounts))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    peer, peer_seconds, error = Peer(hull), 0.0, 0.0
    for chosen in random.choice(len(systems), sample, replace=False):
        symbols, rows = [SYMBOLS[z] for z in systems[chosen]], slice(4 * chosen, 4 * chosen + 4)
        system_entries, subsystem_entries = peer.list_entries(tuple(sorted(symbols)))
        compositions = [Composition(dict(zip(symbols, row, strict=True))) for row in amounts[rows]]

        def solve_with_pymatgen(entries=system_entries + subsystem_entries, compositions=compositions):
            return [*map(PhaseDiagram(entries).get_hull_energy_per_atom, compositions)]

        expected, sample_seconds = time_call(solve_with_pymatgen)
        peer_seconds += sample_seconds * len(systems) / sample
        error = max(error, np.abs(energies[rows] - expected).max())
    return {
        "space_compositions": len(numbers),
        "space_load_and_index_seconds": loading + indexing,
        "space_seconds": seconds,
        "space_peak_megabytes": memory,
        "space_pymatgen_seconds": peer_seconds,
        "space_speedup": peer_seconds / seconds,
        "space_compositions_compared": 4 * sample,
        "space_largest_difference": error,
    }


def compute_peer_distances(system_entries, subsystem_entries):
    diagram = PhaseDiagram(system_entries + subsystem_entries)
    distances = [diagram.get_e_above_hull(entry) for entry in system_entries]
    for i, entry in enumerate(system_entries):
        if distances[i] <= 1e-6:
            others = [
                other
                for other in system_entries
                if abs(other.energy_per_atom - entry.energy_per_atom) > 1e-6
                or other.reduced_formula != entry.reduced_formula
            ]
            if others or subsystem_entries:
                distances[i] = PhaseDiagram(others + subsystem_entries).get_e_above_hull(
                    entry, allow_negative=True
                )
    return distances


def measure_all_entries(path, sample, random):
    column = "e_form_mp2020_ev_atom"
    table = pq.read_table(path, columns=["formula", column]).drop_null()
    formulas, e_form = table["formula"].to_pylist(), table[column].to_numpy()
    distances, seconds = time_call(
        lambda: Hull.from_formulas(formulas, e_form).e_above_hull(formulas, e_form)
    )
    hull = Hull.from_formulas(formulas, e_form)
    _, with_decompositions = time_call(lambda: hull.distances(formulas, e_form))

    peer, peer_seconds, error = Peer(hull), 0.0, 0.0
    systems = [system for system, phases in peer.systems.items() if max(phases) < len(formulas)]
    for chosen in random.choice(len(systems), sample, replace=False):
        entries = peer.list_entries(systems[chosen])
        expected, sample_seconds = time_call(lambda entries=entries: compute_peer_distances(*entries))
        peer_seconds += sample_seconds * len(systems) / sample
        error = max(error, np.abs(distances[peer.systems[systems[chosen]]] - expected).max())

    # Synthetic results of a campaign, from 0.05 eV/atom below the hull to 0.3 above.
    numbers = random.choice([NUMBERS[symbol] for symbol in PEROVSKITE_ELEMENTS], (250_000, 4))
    results = ["{}{}{}2{}".format(*(SYMBOLS[z] for z in row)) for row in numbers.tolist()]
    energies = hull.energy(numbers, [1, 1, 2, 1]) + random.uniform(-0.05, 0.3, len(numbers))
    formulas, e_form = formulas + results, np.append(e_form, energies)
    _, grown_seconds = time_call(lambda: Hull.from_formulas(formulas, e_form).e_above_hull(formulas, e_form))
    return {
        "entries": len(table),
        "entries_seconds": seconds,
        "entries_with_decompositions_seconds": with_decompositions,
        "entries_pymatgen_seconds": peer_seconds,
        "entries_speedup": peer_seconds / seconds,
        "entries_largest_difference": error,
        "grown_entries": len(formulas),
        "grown_seconds": grown_seconds,
        "grown_time_per_entry_ratio": grown_seconds / len(formulas) / (seconds / len(table)),
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--sample", type=int, default=2500, help="the chemical systems that pymatgen gets")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # Compile or load the kernels, and warm pymatgen up, before anything is timed.
    small = Hull.from_formulas(["NaCl"], [-2.0])
    small.energy([[11, 17]], [1, 1])
    compute_peer_distances(*Peer(small).list_entries(("Cl", "Na")))
    directory, random = options.data / "reference", np.random.default_rng(0)
    figures = measure_whole_space(directory / "mp_hull.parquet", options.sample, random)
    figures |= measure_all_entries(directory / "mp_energies.parquet", options.sample, random)
    print_figures(figures, options.json)


if __name__ == "__main__":
    main()
