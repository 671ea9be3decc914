"""Directories of VASP runs as records."""

from pathlib import Path

from dft.core.errors import CalculationError
from dft.io.record import Record


def is_run_file(path: Path) -> bool:
    """Return whether `path` is any VASP output, so that a run without a vasprun.xml is counted too."""
    return path.name.startswith(("vasprun.xml", "OUTCAR", "OSZICAR", "vasp.out"))


def read_run(path: Path) -> Record:
    """Read a run's directory or its vasprun.xml. A failed run gives a record with a `problem`."""
    from dft.curation.vasp_run import parse_vasp_run

    try:
        entry, mismatch = parse_vasp_run(path)
    except CalculationError as error:
        return Record(str(path), problem=f"failed run: {error}")
    return Record(
        entry.source,
        entry.composition,
        entry.crystal,
        entry.energy,
        run_type=entry.scale.removesuffix("-raw") if mismatch else "GGA",
        mismatch=mismatch,
        model_labelled=entry.model_labelled,
        properties=entry.properties | {"run_id": entry.id},
    )
