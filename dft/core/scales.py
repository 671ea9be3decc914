"""Names of energy scales."""

from dft.core.entry import MP2020

UNSTATED = "unstated"  # how the scale of a file that names none begins


def normalise_scale_name(name: str) -> str:
    """Users write MP2020 in any letter case. Other names are theirs, and stay as written."""
    return MP2020 if name.lower() == MP2020 else name
