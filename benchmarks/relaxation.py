"""The relaxation engine against its peers, on one core, from the same start structures.

--baseline PYTHON  an interpreter with hullscan 0.2.0, whose reduced SevenNet relaxes the ABC2D cells too
--torchsim         TorchSim's batched L-BFGS with fixed symmetry and the makers' torch model of Nequix-OAM;
                   it needs the packages torch-sim-atomistic, moyopy and nequix

Times are CPU time and exclude loading and compilation. Ours include the corrections and the space group.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from ase.spacegroup import crystal as build_from_space_group
from harness import create_parser, print_figures, time_call

from dft.calculators.potential import NEQUIX, Potential
from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS
from dft.core.entry import Entry
from dft.potentials.nequix import fetch_nequix_file
from screening.spaces import SpaceSettings, build_space
from screening.spaces.prototype import build_prototype

LARGE, TRANSITION = "K Rb Ca Sr Ba Y La", "Sc Ti Zr Hf V Nb Ta"
LATE, MAIN_GROUP = "Fe Co Ni Cu Ru Rh Pd Pt", "Al Ga In Si Ge Sn P As Sb"
# For each prototype: its space group, its cell, and for each orbit a position and the elements to draw from.
PROTOTYPES = {
    "half_heusler": (
        *(216, [5.9] * 3 + [90] * 3),
        [((0, 0, 0), TRANSITION), ((0.25, 0.25, 0.25), LATE), ((0.5, 0.5, 0.5), MAIN_GROUP)],
    ),
    "ThCr2Si2": (
        *(139, [4, 4, 10.6, 90, 90, 90]),
        [((0, 0, 0), LARGE), ((0, 0.5, 0.25), LATE), ((0, 0, 0.374), MAIN_GROUP)],
    ),
    "elpasolite": (
        *(225, [8.1] * 3 + [90] * 3),
        [
            ((0.25, 0.25, 0.25), "K Rb Cs Tl"),
            ((0.5, 0.5, 0.5), "Li Na Ag Cu"),
            ((0, 0, 0), "Al Ga In Sc Y Sb Bi"),
            ((0.22, 0, 0), "F Cl Br I"),
        ],
    ),
    "delafossite": (
        *(166, [3, 3, 17.1, 90, 90, 120]),
        [((0, 0, 0), "Cu Ag Au Pd Pt"), ((0, 0, 0.5), "Al Ga In Sc Y Cr Co Rh"), ((0, 0, 0.107), "O S")],
    ),
    "ZrNiAl": (
        *(189, [6.9, 6.9, 3.5, 90, 90, 120]),
        [
            ((0.59, 0, 0.5), TRANSITION),
            ((1 / 3, 2 / 3, 0), LATE),
            ((0, 0, 0.5), LATE),
            ((0.25, 0, 0), MAIN_GROUP),
        ],
    ),
    "tilted_perovskite": (
        *(62, [5.44, 7.64, 5.38, 90, 90, 90]),
        [
            ((0.036, 0.25, 0.993), "Na Ca Sr Ba Y La Cd"),
            ((0, 0, 0.5), TRANSITION),
            ((0.484, 0.25, 0.071), "O S"),
            ((0.289, 0.037, 0.711), "O S"),
        ],
    ),
}
BASELINE_PROGRAM = """
import json, sys, time, torch
from dft.calculators.potential import Potential
from dft.crystal import Crystal
torch.set_num_threads(1)
cells, potential = [Crystal.from_row(row) for row in json.load(sys.stdin)], Potential()
potential.relax(cells[:2])
start = time.process_time()
energies = [getattr(outcome, "energy", float("nan")) for outcome in potential.relax(cells)]
print(json.dumps([energies, (time.process_time() - start) / len(cells)]))
"""


def build_starts(name: str, count: int) -> list[Crystal]:
    """Orbits with the same choice of elements take the same one. Volumes come from covalent radii."""
    space_group, cell, orbits = PROTOTYPES[name]
    choices = list(dict.fromkeys(elements for _, elements in orbits))
    labels = [choices.index(elements) + 1 for _, elements in orbits]
    atoms = build_from_space_group(labels, [xyz for xyz, _ in orbits], spacegroup=space_group, cellpar=cell)
    prototype, random = build_prototype(Path(name), Crystal.from_ase(atoms)), np.random.default_rng(1)
    numbers = [[NUMBERS[random.choice(elements.split())] for elements in choices] for _ in range(count)]
    starts = [prototype.decorate(np.array(row), prototype.variants[0]) for row in numbers]
    return [replace(start, frac_coords=start.frac_coords % 1) for start in starts]


def relax_with_hullscan(model: str, starts: list[Crystal]) -> tuple[np.ndarray, float]:
    """The raw energies, and the seconds a cell."""
    potential = Potential(model=model)
    potential.relax(starts[:8])
    outcomes, seconds = time_call(lambda: potential.relax(starts))
    return np.array([o.energy if isinstance(o, Entry) else np.nan for o in outcomes]), seconds / len(starts)


def load_torchsim_model():
    from nequix.torch_sim import NequixTorchSimModel

    # The makers' loader writes a converted copy beside the file, and says so on standard output.
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(sys.stderr):
        path = shutil.copy(fetch_nequix_file(), directory)
        return NequixTorchSimModel(path, use_kernel=False, device=torch.device("cpu"), dtype=torch.float32)


def relax_with_torchsim(model, starts: list[Crystal], max_steps: int = 200) -> tuple[np.ndarray, float]:
    import torch_sim as ts
    from torch_sim.constraints import FixSymmetry

    state = ts.initialize_state([start.to_ase() for start in starts], model.device, model.dtype)
    state.constraints = [FixSymmetry.from_state(state)]
    options = {"convergence_fn": ts.generate_force_convergence_fn(0.02), "steps_between_swaps": 1}
    options |= {"optimizer": ts.Optimizer.lbfgs, "cell_filter": ts.CellFilter.frechet, "max_steps": max_steps}
    final, seconds = time_call(lambda: ts.optimize(state, model, **options))
    return final.energy.numpy() / len(starts[0]), seconds / len(starts)


def compare_results(ours: tuple[np.ndarray, float], theirs: tuple[np.ndarray, float]) -> dict[str, float]:
    differences = 1000 * (ours[0][: len(theirs[0])] - theirs[0])
    return {
        "peer_ms_a_cell": 1000 * theirs[1],
        "speedup": theirs[1] / ours[1],
        "median_difference_mev_atom": float(np.nanmedian(np.abs(differences))),
        "higher_by_over_1_mev_atom": float((differences > 1).mean()),
        "lower_by_over_1_mev_atom": float((differences < -1).mean()),
    }


def measure_perovskites(count: int, baseline: str | None) -> dict[str, float]:
    space = build_space(SpaceSettings())
    indices = np.random.default_rng(1).choice(space.size, count, replace=False)
    starts = [space.crystal(index, index % len(space.variants)) for index in indices]
    nequix, sevennet = (relax_with_hullscan(model, starts) for model in (NEQUIX, "7net-l3i5"))
    figures = {"ms_a_cell": 1000 * nequix[1], "failed": float(np.isnan(nequix[0]).mean())}
    figures["sevennet_ms_a_cell"] = 1000 * sevennet[1]
    if baseline:
        rows = json.dumps([start.to_row() for start in starts[:512]])
        output = subprocess.check_output([baseline, "-I", "-c", BASELINE_PROGRAM], input=rows, text=True)
        energies, seconds = json.loads(output)
        figures["speedup"] = seconds / nequix[1]
        figures |= {
            f"sevennet_{k}": v for k, v in compare_results(sevennet, (np.array(energies), seconds)).items()
        }
    return figures


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--baseline", metavar="PYTHON")
    parser.add_argument("--torchsim", action="store_true")
    parser.add_argument("--peer-atoms", type=int, default=60, help="in TorchSim's batch of each prototype")
    options = parser.parse_args()
    os.environ["HULLSCAN_WEIGHTS_DIRECTORY"] = str(options.data / "potentials")
    torch.set_num_threads(1)
    sections = {"abc2d": measure_perovskites(5000, options.baseline)}
    peer = load_torchsim_model() if options.torchsim else None
    for name in PROTOTYPES:
        starts = build_starts(name, 200)
        ours = relax_with_hullscan(NEQUIX, starts)
        sections[name] = {"ms_a_cell": 1000 * ours[1], "failed": float(np.isnan(ours[0]).mean())}
        if peer:
            relax_with_torchsim(peer, starts[:2], max_steps=2)
            sample = starts[: options.peer_atoms // len(starts[0])]
            sections[name] |= compare_results(ours, relax_with_torchsim(peer, sample))
    print_figures(
        {f"{s}_{k}": v for s, figures in sections.items() for k, v in figures.items()}, options.json
    )
