"""The release of the PAW potentials that the Materials Project's energies were calculated with."""

import bz2
import json
import re
from contextlib import suppress
from functools import cache
from importlib.resources import files

_DATE = r"\d\d[A-Z][a-z]{2}\d{4}"
# The Materials Project's own thulium entries have this date, which pymatgen's set "PBE" does not list.
_ADDITIONAL_DATES = {"Tm_3": "20Jan2003"}


def check_potcar_release(title: str) -> str | None:
    """Compare the date in a POTCAR's title with that of the Materials Project's potential.

    Args:
        title: A title such as `PAW_PBE Fe_pv 06Sep2000`.

    Returns:
        The mismatch with both dates, or None if they are equal or the title has no date.
    """
    match = re.search(rf"(\S+)\s+({_DATE})", title)
    if match is None:
        return None
    name, date = match.groups()
    expected = load_potcar_dates().get(name, date)
    if date in (expected, _ADDITIONAL_DATES.get(name)):
        return None
    return f"POTCAR {name} is dated {date}, but the Materials Project's is dated {expected}"


@cache
def load_potcar_dates() -> dict[str, str]:
    """Return the date of each potential, by name, in the set `PBE` that `MPRelaxSet` uses."""
    # The set is the file's first member, so the 15 others are neither decompressed nor parsed.
    text = ""
    resource = files("pymatgen").joinpath("io/vasp/potcar-summary-stats.json.bz2")
    with resource.open("rb") as compressed, bz2.open(compressed, "rt") as stream:
        while chunk := stream.read(1 << 20):
            text += chunk
            with suppress(ValueError):  # the member is still incomplete
                titles, _ = json.JSONDecoder().raw_decode(text.partition('"PBE":')[2].lstrip())
                break
    return {potcar["symbol"]: title[-9:] for title, potcars in titles.items() for potcar in potcars}
