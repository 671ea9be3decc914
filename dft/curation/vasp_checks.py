"""Checks of a VASP run: whether it converged, and whether its settings are the Materials Project's."""

import numpy as np

from dft.core.plausibility import check_cell_volume
from dft.corrections.compatibility import check_settings
from dft.io.vasprun_xml import VasprunXml

MIN_ENCUT = 520  # eV
PLAUSIBLE_ENERGIES = (-16.0, 5.0)  # eV/atom; the lowest element, plutonium, has −14.3
MAX_IONIC_ENERGY_TERM = 1e-4  # eV/atom; above rounding errors and below any dispersion energy
# (k-points per reciprocal atom from which the row applies, minimum of divisions × axis length in Å).
# The meshes of hullscan and of MPRelaxSet pass with a margin, although both round their divisions.
_MIN_SAMPLED_LENGTHS = ((300, 7.0), (100, 12.0), (0, 18.0))
_LONG_AXIS = 12.0  # Å; one k-point is sufficient along it
_MAGNETIC_ELEMENTS = frozenset({"Cr", "Mn", "Fe", "Co", "Ni"})


def is_relaxation(run: VasprunXml) -> bool:
    """Return whether the run moved its ions."""
    return run.get_number("NSW") > 0 and run.get_number("IBRION") >= 0


def check_convergence(run: VasprunXml) -> str | None:
    """Return why the run's energy is unusable on any scale, or None."""
    arrays = {
        "forces": run.forces,
        "stress": run.stress,
        "lattice vectors": run.crystal.lattice,
        "positions": run.crystal.frac_coords,
    }
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            return f"the run diverged: NaN or infinity in the {name} of the last ionic step"
    if run.electronic_steps >= run.get_number("NELM", 60):
        return f"not converged: the last ionic step used all {run.electronic_steps} electronic steps (NELM)"
    if is_relaxation(run) and 1 < run.get_number("NSW") <= run.ionic_steps:
        return f"not converged: the relaxation used all {run.ionic_steps} ionic steps (NSW)"
    # A run that a STOPCAR ended has a complete file and fewer than NSW steps.
    limit = -run.get_number("EDIFFG")
    if is_relaxation(run) and limit > 0 and (run.max_force or 0) > 1.1 * limit:
        return f"not converged: a force of {run.max_force:.3f} eV/Å remains, and EDIFFG allows {limit:g}"
    return None


def check_plausibility(run: VasprunXml) -> str | None:
    """Return why the run's energy or volume cannot be that of a PBE solid, or None."""
    energy = run.energy / len(run.crystal)
    if not PLAUSIBLE_ENERGIES[0] < energy < PLAUSIBLE_ENERGIES[1]:
        return f"energy: an absurd {energy:.2f} eV/atom"
    return check_cell_volume(run.crystal)


def check_compatibility(run: VasprunXml) -> str | None:
    """Return the first setting that excludes the run from the MP2020 scale, as "kind: detail", or None."""
    composition = run.crystal.composition
    potcars = [species.potcar for species in run.species]
    # An element may be listed as several species. Each of them must have the expected U.
    by_element = {species.symbol: species.hubbard_u for species in run.species}
    for species in run.species:
        hubbards = by_element | {species.symbol: species.hubbard_u}
        if reason := check_settings(composition, get_functional(run), hubbards, potcars):
            return reason
        if species.hubbard_u and species.hubbard_shell != 2:
            return f"U values: LDAUL = {species.hubbard_shell} on {species.symbol} instead of 2"
        if species.hubbard_u and (form := run.get_number("LDAUTYPE", 2)) != 2:
            return f"U values: LDAUTYPE = {form:g} instead of 2"
    cutoff = run.get_number("ENCUT") or run.get_number("ENMAX")
    magnetic = ", ".join(sorted(_MAGNETIC_ELEMENTS & composition.keys()))
    charge = run.get_number("NELECT", run.valence_electrons) - run.valence_electrons
    faults = {
        f"ENCUT is {cutoff:g} eV, below {MIN_ENCUT}": cutoff < MIN_ENCUT,
        "spin-orbit coupling is on": run.is_set("LSORBIT"),
        f"{magnetic} without spin polarisation": magnetic and run.get_number("ISPIN") != 2,
        "the cell is charged": abs(charge) > 1e-3,
        "the cell is under pressure (PSTRESS)": run.get_number("PSTRESS"),
        "an electric field is applied (EFIELD)": run.get_number("EFIELD"),
        "implicit solvation is on (LSOL)": run.is_set("LSOL"),
        "it is not self-consistent (ICHARG)": run.get_number("ICHARG") >= 10,
        "it is molecular dynamics or phonons (IBRION)": is_relaxation(run)
        and run.get_number("IBRION") not in (1, 2, 3),
    }
    fault = next((fault for fault, applies in faults.items() if applies), None) or _check_kpoints(run)
    return fault and f"settings: {fault}"


def list_warnings(run: VasprunXml) -> list[str]:
    """Return the differences from `MPRelaxSet` that the MP2020 scheme tolerates."""
    if run.is_set("LASPH"):
        return []
    return ["LASPH is off, but MPRelaxSet sets it; the energies of d and f elements can differ"]


def get_functional(run: VasprunXml) -> str:
    """Return `GGA` for PBE and PBE+U, and otherwise a description of the method."""
    if run.is_set("ML_LMLFF"):
        return "a machine-learned force field (ML_LMLFF)"
    if run.is_set("LHFCALC"):
        return "a hybrid"
    # PSTRESS adds PV to the energy of the ionic step, and is reported as a setting.
    has_ionic_term = abs(run.ionic_energy_term) > MAX_IONIC_ENERGY_TERM * len(run.crystal)
    has_dispersion_tag = run.is_set("LUSE_VDW") or run.is_set("LVDW") or run.get_number("IVDW")
    if has_dispersion_tag or (has_ionic_term and not run.get_number("PSTRESS")):
        return "van der Waals corrected"
    for tag in ("METAGGA", "XC", "GGA"):
        if (name := run.tags.get(tag, "").upper()) not in ("", "--", "F", "NONE", "PE"):
            return name
    return "GGA"


def _check_kpoints(run: VasprunXml) -> str | None:
    axis_lengths = np.linalg.norm(run.crystal.lattice, axis=1)
    if run.mesh:
        divisions, name = np.array(run.mesh, float), "the k-point mesh " + "×".join(map(str, run.mesh))
    else:  # an explicit list: assume a uniform mesh in which the lowest weight stands for one point
        weights = run.weights[run.weights > 0]
        point_count = round(weights.sum() / weights.min())
        divisions = np.cbrt(point_count * axis_lengths.prod()) / axis_lengths
        name = f"the list of {point_count} k-points"
    density = divisions.prod() * len(run.crystal)
    min_length = next(length for min_density, length in _MIN_SAMPLED_LENGTHS if density >= min_density)
    if ((divisions * axis_lengths >= min_length) | (axis_lengths >= _LONG_AXIS)).all():
        return None
    return (
        f"{name} is too coarse: {density:.0f} k-points per reciprocal atom, where hullscan's inputs have 1000"
    )
