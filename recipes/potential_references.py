"""Compute the reference files that hullscan carries, with the potential, from Materials Project structures.

- The example's hull: the formation energy of every stable phase of its elements.
- The elements' ground states, relaxed: where DFT starts when a reference gives no total energies.
"""

import argparse
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dft.calculators.potential import Potential
from dft.core.crystal import Crystal
from dft.core.elements import parse_formula
from dft.core.entry import Entry

DATA = Path(__file__).parents[1] / "screening" / "campaign" / "data"
MODEL = "7net-l3i5"  # the example's, which needs no download
EXAMPLE_ELEMENTS = {"H", "Li", "Na", "K", "Mg", "Ca", "Sr", "Ba", "Al", "N", "O", "F"}


def load_stable_phases(hull: Path, structures: Path, requested) -> list[Crystal]:
    ids = [
        row["id"] for row in pq.read_table(hull).to_pylist() if requested(set(parse_formula(row["formula"])))
    ]
    rows = pq.read_table(structures, filters=[("id", "in", ids)]).to_pylist()
    return [Crystal.from_row(row).to_primitive() for row in rows]


def compute_example_reference(compounds: list[Crystal]) -> pa.Table:
    potential = Potential(model=MODEL, relaxation=False)
    rows = [{"formula": symbol, "e_form": 0.0} for symbol in sorted(EXAMPLE_ELEMENTS)]
    rows += [
        {"formula": entry.formula, "e_form": entry.compute_formation_energy(potential.elemental)}
        for entry in potential.relax(compounds)
    ]
    return pa.Table.from_pylist([row | {"model_labelled": True} for row in rows])


def relax_ground_states(elements: list[Crystal]) -> pa.Table:
    relaxed = [
        entry for entry in Potential(model=MODEL, max_force=0.08).relax(elements) if isinstance(entry, Entry)
    ]
    return pa.Table.from_pylist([{"formula": entry.formula} | entry.crystal.to_row() for entry in relaxed])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hull", type=Path, help="the stable phases: id and formula")
    parser.add_argument("structures", type=Path, help="their structures, by id")
    files = vars(parser.parse_args()).values()
    compounds = load_stable_phases(
        *files, lambda elements: len(elements) > 1 and elements <= EXAMPLE_ELEMENTS
    )
    pq.write_table(
        compute_example_reference(compounds), DATA / "example-reference.parquet", compression="zstd"
    )
    elements = load_stable_phases(*files, lambda elements: len(elements) == 1)
    pq.write_table(relax_ground_states(elements), DATA / "ground-states.parquet", compression="zstd")
