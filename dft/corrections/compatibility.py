"""Whether a VASP calculation's settings put it on the Materials Project's energy scale."""

from collections.abc import Iterable, Mapping

from dft.corrections.mp2020 import get_hubbard_values
from dft.corrections.potcars import check_potcar_release
from dft.corrections.scheme import load_input_set

PBE = ("GGA", "GGA+U", "PBE", "PBE+U")  # run types as pymatgen names them


def check_settings(
    composition: Mapping[str, float],
    run_type: str,
    hubbards: Mapping[str, float] | None,
    potcars: Iterable[str] | None,
) -> str | None:
    """Check that the MP2020 scheme applies to a calculation.

    Args:
        composition: Atoms by element.
        run_type: The functional, as pymatgen names it.
        hubbards: U in eV by element; None skips this check.
        potcars: Names (`Fe_pv`) or titles (`PAW_PBE Fe_pv 06Sep2000`); None skips this check. The release
            is checked where a title has a date.

    Returns:
        The first mismatch as "kind: detail", or None.
    """
    if run_type.upper() not in PBE:
        return f"functional: {run_type}, but MP2020 energies are GGA or GGA+U"
    if potcars is not None:
        used, titles = set(), list(filter(None, potcars))
        for words in map(str.split, titles):
            if len(words) > 1 and "PBE" not in words[0].upper():
                return f"potentials: {' '.join(words)} is not a PBE potential"
            used.add(words[1] if len(words) > 1 else words[0])
        expected = {load_input_set()["POTCAR"].get(symbol, symbol) for symbol in composition}
        if used != expected:
            wrong, right = (
                ", ".join(sorted(names)) or "none" for names in (used - expected, expected - used)
            )
            return f"potentials: POTCAR {wrong} instead of {right}"
        if mismatch := next(filter(None, map(check_potcar_release, titles)), None):
            return f"potentials: {mismatch}"
    if hubbards is not None:
        values = get_hubbard_values(composition)
        for symbol in composition:
            actual, expected_u = float(hubbards.get(symbol, 0)), values.get(symbol, 0)
            if abs(actual - expected_u) > 1e-3:
                return f"U values: U = {actual:g} eV on {symbol} instead of {expected_u:g} eV"
    return None
