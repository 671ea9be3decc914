"""A finished VASP run as an entry, or the reason why its energy cannot be trusted."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from monty.io import zopen
from monty.os.path import zpath

from dft.core.entry import MP2020, Entry
from dft.core.errors import CalculationError
from dft.corrections.mp2020 import compute_mp2020_correction
from dft.curation.vasp_checks import (
    check_compatibility,
    check_convergence,
    check_plausibility,
    get_functional,
    is_relaxation,
    list_warnings,
)
from dft.io.bands import compute_band_gap
from dft.io.vasp_tags import read_adjacent_tags
from dft.io.vasprun_xml import VasprunXml, read_vasprun_xml

MARKER_FILE = "hullscan.json"  # in an exported directory: the id of its calculation
_VASPRUN = re.compile(r"vasprun\.xml(?:\.relax(\d+)|\.(static))?(?:\.gz|\.bz2|\.xz)?")


def read_vasp_run(path: Path) -> Entry:
    """Read a run that must be on the Materials Project's scale.

    Args:
        path: The run's directory or its vasprun.xml.

    Returns:
        The entry, with its raw energy and MP2020 correction in eV/atom.

    Raises:
        CalculationError: The run is incomplete, damaged or unconverged, or has incompatible settings.
    """
    entry, mismatch = parse_vasp_run(path)
    if mismatch:
        raise CalculationError(mismatch)
    return entry


def parse_vasp_run(path: Path) -> tuple[Entry, str | None]:
    """Read a converged run with any settings. Of several steps, the last is read.

    Args:
        path: The run's directory or its vasprun.xml.

    Returns:
        The entry, and the reason why it is not on the MP2020 scale or None. With a reason, the entry has
        no correction. Tolerated differences from `MPRelaxSet` are in its property `warnings`.

    Raises:
        CalculationError: The run is incomplete, damaged or unconverged.
    """
    files = _find_last_vaspruns(path) if path.is_dir() else [path]
    runs = [
        replace(run := read_vasprun_xml(file), tags=read_adjacent_tags(file) | run.tags) for file in files
    ]
    file, run = files[-1], runs[-1]
    try:
        if reason := next(filter(None, map(check_convergence, runs)), None):
            raise CalculationError(reason)
        mismatch = check_compatibility(run) or check_plausibility(run)
    except ValueError as error:
        raise CalculationError(f"{file} is damaged: {error}") from None
    properties: dict[str, Any] = _compute_electronic_properties(run)
    properties["corrections"] = read_custodian_corrections(file.parent)
    if not mismatch and (warnings := list_warnings(run)):
        properties["warnings"] = warnings
    crystal = run.crystal
    digest = hashlib.sha256(json.dumps([run.energy, crystal.to_row()]).encode()).hexdigest()
    entry = Entry(
        id=(not mismatch and _read_exported_id(file.parent, runs[0])) or digest[:32],
        composition=crystal.composition,
        scale=get_functional(run).lower() + "-raw" if mismatch else MP2020,
        energy=run.energy / len(crystal),
        correction=0.0 if mismatch else compute_mp2020_correction(crystal),
        crystal=crystal,
        source=str(file),
        model_labelled=run.is_set("ML_LMLFF"),
        properties=properties,
    )
    return entry, mismatch


def read_custodian_corrections(directory: Path) -> list[dict[str, Any]]:
    """Return the `step`, `errors` and `actions` of each correction that custodian made in `directory`."""
    return [
        {"step": step, "errors": correction["errors"], "actions": correction["actions"]}
        for step, job in enumerate(_read_json(directory / "custodian.json") or [], start=1)
        for correction in job["corrections"]
    ]


def _find_last_vaspruns(directory: Path) -> list[Path]:
    """The last relaxation and the static run after it, or whichever of them there is."""
    matches = [match for file in sorted(directory.iterdir()) if (match := _VASPRUN.fullmatch(file.name))]
    steps = {match[1]: directory / match[0] for match in matches if not match[2]}
    static = [directory / match[0] for match in matches if match[2]][-1:]
    if static and not any(steps):
        return static
    last = max(filter(None, steps), key=int, default=None)
    if last == "1":  # a plain file beside it is the second step, in progress or run manually
        if None not in steps:
            raise CalculationError(
                f"the run did not finish: {directory} has only the first of two relaxations"
            )
        last = None
    return [steps.get(last, directory / "vasprun.xml"), *static]


def _compute_electronic_properties(run: VasprunXml) -> dict[str, float | None]:
    if run.bands is None:
        return {"band_gap": None, "magnetization": None}
    energies, occupations = run.bands[..., 0], run.bands[..., 1]
    electrons = occupations.sum(axis=2) @ run.weights / run.weights.sum()  # of each spin
    moment = abs(float(electrons[0] - electrons[-1]))
    return {"band_gap": round(compute_band_gap(energies, occupations), 4), "magnetization": round(moment, 3)}


def _read_exported_id(directory: Path, run: VasprunXml) -> str | None:
    """None if the directory was not exported, or was reused for another composition or kind of run."""
    marker = _read_json(directory / MARKER_FILE) or {}
    exported = marker.get("composition"), marker.get("relaxation")
    return marker["calculation"] if exported == (run.crystal.composition, is_relaxation(run)) else None


def _read_json(path: Path) -> Any:
    found = Path(zpath(path))
    if not found.is_file():
        return None
    try:
        with zopen(found, "rb") as file:
            return json.load(file)
    except (ValueError, OSError, EOFError) as error:
        raise CalculationError(f"{found} is damaged: {error}") from None
