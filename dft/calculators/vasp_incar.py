"""hullscan's INCAR, and which changes to it leave an energy comparable with the Materials Project's."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from dft.curation.vasp_checks import MIN_ENCUT

# On top of pymatgen's MPRelaxSet. The forces are those of Schmidt et al., Sci. Adv. 7, eabi7948 (2021),
# and need a tighter electronic loop than the Materials Project's.
RELAXATION = {"EDIFFG": -0.005, "EDIFF": 1e-6, "LCHARG": False}
STATIC = {"EDIFF": 1e-6, "LCHARG": False, "NSW": 0, "IBRION": -1}
# VASP's manual: tetrahedra give the best energy, but wrong forces with partial occupancies. So relaxations
# use Gaussian smearing, and a static run with the Materials Project's tetrahedra gives the energy.
TETRAHEDRA, GAUSSIAN = -5, 0
KPOINTS_PER_RECIPROCAL_ATOM = 1000

# Parallelisation and output tags, which are not part of a calculation's identity.
MACHINE_TAGS = frozenset(
    {"NCORE", "NPAR", "KPAR", "NSIM", "LPLANE", "LSCALAPACK", "LSCALU", "LWAVE", "LCHARG", "LAECHG", "LELF"}
    | {"LVTOT", "LVHAR", "NEDOS", "NWRITE", "SYSTEM", "LDAUPRINT"}
)
# Tags that affect the path to the minimum, but not the minimum.
_FREE_TAGS = MACHINE_TAGS.union(
    ("ALGO", "ISEARCH", "TIME", "NELM", "NELMIN", "NELMDL", "NBANDS", "POTIM", "NFREE", "ISYM", "SYMPREC"),
    (
        "AMIX",
        "BMIX",
        "AMIX_MAG",
        "BMIX_MAG",
        "AMIN",
        "IMIX",
        "MAXMIX",
        "LMAXMIX",
        "ADDGRID",
        "LREAL",
        "MAGMOM",
    ),
)
_LIMITS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ENCUT": (lambda value: value >= MIN_ENCUT, f"{MIN_ENCUT} or more"),
    "EDIFF": (lambda value: 0 < value <= 1e-4, "1e-4 or less"),
    "EDIFFG": (lambda value: -0.05 <= value < 0, "between -0.05 and 0"),
    "ISMEAR": (lambda value: value in (-5, 0, 1, 2), "-5, 0, 1 or 2"),
    "SIGMA": (lambda value: 0 < value <= 0.2, "0.2 or less"),
    "NSW": (lambda value: value > 1, "more than 1; see the setting `relaxation`"),
    "IBRION": (lambda value: value in (1, 2, 3), "1, 2 or 3"),
    "LORBIT": (lambda value: value in (10, 11, 12), "10, 11 or 12"),
    "PREC": (lambda value: str(value).lower() == "accurate", "Accurate"),
    "ISPIN": (lambda value: value == 2, "2"),
    "ISIF": (lambda value: value == 3, "3"),
    "LASPH": (lambda value: value is True, "true"),
    "GGA": (lambda value: str(value).upper() == "PE", "PE"),
}
_FIRST_STEP_TAGS = frozenset({"ENCUT", "EDIFF", "EDIFFG", "SIGMA", "PREC", "ISIF"})  # free in the first step


def build_relaxation_tags(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The changes to `MPRelaxSet` for the second relaxation, with a user's `overrides`."""
    smearing = overrides.get("ISMEAR", TETRAHEDRA)
    return RELAXATION | dict(overrides) | {"ISMEAR": GAUSSIAN if smearing == TETRAHEDRA else smearing}


def build_final_step(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The changes from the second relaxation to the static run that follows it."""
    return {"NSW": 0, "IBRION": -1} | (
        {"ISMEAR": TETRAHEDRA} if overrides.get("ISMEAR", TETRAHEDRA) == TETRAHEDRA else {}
    )


def validate_overrides(overrides: Mapping[str, Any], *, first_step: bool) -> dict[str, Any]:
    """Validate a user's INCAR changes against the tags that keep energies comparable.

    Args:
        overrides: Values by tag, in any letter case.
        first_step: Whether they apply only to the first relaxation, which allows more.

    Returns:
        Typed values by upper-case tag.

    Raises:
        ValueError: A tag is unknown, or its value is malformed or incompatible with the reference.
    """
    checked = {}
    for name, given in overrides.items():
        tag = name.upper()
        value = checked[tag] = _parse_value(tag, given)
        if tag in _FREE_TAGS or (first_step and tag in _FIRST_STEP_TAGS):
            continue
        if tag not in _LIMITS:
            raise ValueError(f"{name} is not a tag known to keep energies comparable with the reference's")
        allows, allowed = _LIMITS[tag]
        if (isinstance(value, str) and tag not in ("PREC", "GGA")) or not allows(value):
            raise ValueError(f"{tag} = {given} breaks compatibility with the reference: it must be {allowed}")
    return checked


def _parse_value(tag: str, value: Any) -> Any:
    if tag == "MAGMOM":
        if not isinstance(value, dict) or not all(
            isinstance(moment, int | float) for moment in value.values()
        ):
            raise ValueError("MAGMOM takes a moment for each element, as in {Co: 5}")
        return value
    if isinstance(value, int | float):
        return value
    # A line break or a semicolon would inject a second tag.
    if not isinstance(value, str) or not re.fullmatch(r"[\w .+-]+", value):
        raise ValueError(f"{tag} takes one number or word, not {value!r}")
    if value.strip(".").lower() in ("true", "t", "false", "f"):
        return value.strip(".")[0] in "Tt"
    try:
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    except ValueError:
        return value
