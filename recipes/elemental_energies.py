"""Fit the potential's elemental energies, so that its formation energies match the Materials Project's.

Relaxing each element instead would pass the potential's error on O2, N2 or H2 to every compound.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.optimize import least_squares

from dft.calculators.potential import ELEMENTAL_FILE, NEQUIX, SEVENNET_MODELS, Potential
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.entry import Entry
from training.data.named_compounds import is_named

# For each model: the phases of each element, and their highest hull distance in eV/atom. A potential lies a
# little above DFT on stable phases, which DFT's own errors have helped to select.
SAMPLES = dict.fromkeys(SEVENNET_MODELS, (14, 0.02)) | {NEQUIX: (150, 0.3)}


def load_small_phases(structures: Path, count: int, limit: float) -> tuple[list[Crystal], np.ndarray]:
    """`count` phases of every element, smallest first. Five-atom cells are kept for testing."""
    requested = [("e_above_hull_mp2020_ev_atom", "<=", limit), ("n_sites", "<=", 8), ("n_sites", "!=", 5)]
    rows = pq.read_table(structures, filters=requested).to_pylist()
    np.random.default_rng(0).shuffle(rows)
    crystals, e_form, seen = [], [], Counter()
    for row in sorted(rows, key=lambda row: row["n_sites"]):
        crystal = Crystal.from_row(row)
        if min(seen[s] for s in crystal.composition) < count and not is_named(crystal.composition):
            seen.update(crystal.composition.keys())
            crystals.append(crystal)
            e_form.append(row["e_form_mp2020_ev_atom"])
    return crystals, np.array(e_form)


def fit_energies(model: str, crystals: list[Crystal], e_form: np.ndarray) -> dict[str, float]:
    outcomes = Potential(model=model, relaxation=model == NEQUIX).relax(crystals)
    pairs = [
        (entry, label) for entry, label in zip(outcomes, e_form, strict=True) if isinstance(entry, Entry)
    ]
    crystals = [entry.crystal for entry, _ in pairs]
    symbols = sorted({symbol for crystal in crystals for symbol in crystal.composition}, key=NUMBERS.get)
    shares = np.array([[c.composition.get(symbol, 0) / len(c) for symbol in symbols] for c in crystals])
    elements = np.array([entry.comparable_energy - label for entry, label in pairs])
    start = np.linalg.lstsq(shares, elements)[0]
    best = least_squares(
        lambda x: shares @ x - elements, start, lambda x: shares, loss="soft_l1", f_scale=0.005
    )
    print(f"{model}: {len(crystals)} phases, mean absolute residual {np.abs(best.fun).mean():.4f} eV/atom")
    return dict(zip(symbols, best.x.round(4).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", type=Path, help="Materials Project structures with MP2020 energies")
    structures = parser.parse_args().structures
    energies = {
        model: fit_energies(model, *load_small_phases(structures, *sample))
        for model, sample in SAMPLES.items()
    }
    ELEMENTAL_FILE.write_text(json.dumps(energies) + "\n")
