"""What a file says about one calculation, before it is validated."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.core.provenance import ORIGIN_KEYS, is_model_labelled


@dataclass
class Record:
    """Energies are eV/atom. None means that the file does not say."""

    source: str  # the file and the position in it
    composition: dict[str, float] = field(default_factory=dict)
    crystal: Crystal | None = None
    energy: float | None = None  # raw
    corrected_energy: float | None = None  # with the publisher's corrections, whichever they are
    e_form: float | None = None
    elemental_energy: float | None = None  # implied by a file that states both energies and no settings
    scale: str | None = None
    needs_settings: bool = False  # its format has fields for the next three, so their absence is an error
    run_type: str | None = None
    hubbards: dict[str, float] | None = None
    potcars: list[str] | None = None
    mismatch: str | None = None  # a setting that rules MP2020 out, where the reader saw them all
    anion_classes: dict[str, Any] = field(default_factory=dict)
    model_labelled: bool = False
    properties: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None  # "kind: detail", if it could not be read

    def read_provenance(self, values: Mapping[str, Any]) -> None:
        """Set `scale`, `model_labelled` and the property `origin` from the fields that an export writes.

        Raises:
            InputError: `model_labelled` is not a logical value.
        """
        self.scale = str(values["scale"]) if values.get("scale") else self.scale
        self.model_labelled |= is_model_labelled(values)
        if origin := {key: str(values[key]) for key in ORIGIN_KEYS if values.get(key) is not None}:
            self.properties["origin"] = origin

    @contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Turn a parsing error in the block into `problem`, so that one record does not stop an import."""
        try:
            yield
        except InputError as error:
            self.problem = f"not usable: {error}"
        except KeyError as error:
            self.problem = f"not readable: it lacks {error}"
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            self.problem = f"not readable: {error}"
