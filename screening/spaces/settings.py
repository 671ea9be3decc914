"""What a user says about a space, in a campaign file or on the command line."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from dft.core.elements import SYMBOLS, get_atomic_number
from screening.spaces.neutrality import MAX_STATE


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"YAML read an element as {str(value).lower()}: put it in quotes, as in 'No'")
    return value


def _validate_symbol(symbol: str) -> str:
    return SYMBOLS[get_atomic_number(symbol.strip())]


def _validate_symbols(symbols: str) -> str:
    return " ".join(map(_validate_symbol, symbols.split()))


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Element = Annotated[str, BeforeValidator(_reject_boolean), AfterValidator(_validate_symbol)]
Elements = Annotated[str, BeforeValidator(_reject_boolean), AfterValidator(_validate_symbols)]
Group = Annotated[list[Element], BeforeValidator(_wrap_in_list)]
States = Annotated[
    list[Annotated[int, Field(ge=-MAX_STATE, le=MAX_STATE)]],
    Field(min_length=1),
    BeforeValidator(_wrap_in_list),
]


class SpaceSettings(BaseModel):
    """The settings of a space: the `space` section of a campaign file. Each field has a description."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prototype: str = Field(
        default="ABC2D",
        description="A built-in name such as ABC2D, half-heusler or spinel, an AFLOW label, or a structure "
        "file (CIF, POSCAR, extxyz).",
    )
    elements: list[Element] | None = Field(
        default=None,
        description="The elements that a site may take. Default: H to Bi without noble gases and Ce to Lu.",
    )
    sites: dict[str, list[Elements]] = Field(
        default={},
        description="Other elements for some sites, as in {A: [K, Rb]}. "
        "Sites can be filled together, as in {C D: [O N, F H]}.",
    )
    variants: list[Annotated[float, Field(ge=0.1, le=20)]] | None = Field(
        default=None,
        min_length=1,
        max_length=16,
        description="The c/a ratios to try; the lowest prediction counts. Default: the prototype's own.",
    )
    repeats: bool = Field(default=False, description="Let different sites take the same element.")
    must_contain: list[Group] = Field(
        default=[],
        description="Elements that every compound has. [O, [Li, Na]] means oxygen, and lithium or sodium.",
    )
    exclude: list[Element] = Field(default=[], description="Elements that no site may take.")
    charge_neutral: bool = Field(
        default=False,
        description="Keep only compounds whose oxidation states can sum to zero. "
        "Anions take their usual charge.",
    )
    oxidation_states: dict[Element, States] = Field(
        default={},
        description="For charge_neutral: states that replace an element's defaults, "
        "as in {Fe: [2, 3], S: -1}.",
    )

    @field_validator("oxidation_states")
    @classmethod
    def _require_charge_neutral(
        cls, states: dict[str, list[int]], info: ValidationInfo
    ) -> dict[str, list[int]]:
        if states and not info.data.get("charge_neutral"):
            raise ValueError("has no effect unless charge_neutral is set")
        return states
