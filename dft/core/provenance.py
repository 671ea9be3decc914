"""Which calculator produced a result, as every export writes it and every import reads it."""

from collections.abc import Mapping
from typing import Any

from dft.core.errors import InputError

ORIGIN_KEYS = ("calculator", "campaign", "calculation")
PROVENANCE_KEYS = ("model_labelled", "scale", *ORIGIN_KEYS, "model", "hull")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "0", "0.0", "none", ""), False
)


def is_model_labelled(values: Mapping[str, Any]) -> bool:
    """Return whether a record's fields say that its energy is from a potential.

    Raises:
        InputError: `model_labelled` is not a logical value.
    """
    flag = _BOOLEANS.get(str(values.get("model_labelled")).lower())
    if flag is None:
        raise InputError(f"model_labelled is {values['model_labelled']!r}, not true or false")
    return flag or str(values.get("calculator")) == "potential"


def format_provenance(row: Mapping[str, Any]) -> str:
    """Return a result's `PROVENANCE_KEYS` as one ASCII line of `key=value` pairs, for a file header."""
    from urllib.parse import quote

    values = {key: row[key] for key in PROVENANCE_KEYS if row.get(key) is not None}
    values["model_labelled"] = str(is_model_labelled(row)).lower()
    return " ".join(f"{key}={quote(str(values[key]), safe=':+')}" for key in PROVENANCE_KEYS if key in values)
