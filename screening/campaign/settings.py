"""The settings of a campaign file. The commented file of `hullscan init` is generated from these fields."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from dft.calculators.calculator import Calculator, create_calculator
from dft.calculators.espresso import Espresso
from dft.calculators.potential import Potential
from dft.calculators.replay import Replay
from dft.calculators.vasp import Vasp
from screening.campaign.selection import Strategy
from screening.spaces import SpaceSettings

# Strict, so that `rounds: true` is rejected rather than read as 1.
Count = Annotated[int, Field(ge=0, le=10_000_000, strict=True)]
Positive = Annotated[Count, Field(ge=1)]
Energy = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
Switch = Annotated[bool, Field(strict=True)]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Budget = Annotated[
    list[Positive], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class Settings(BaseModel):
    """A campaign's validated settings. Energies are in eV/atom."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: str = Field("campaign", min_length=1, max_length=200, description="Campaigns may share a database.")
    space: SpaceSettings = Field(SpaceSettings(), description="The compounds to consider.")
    reference: Path | None = Field(
        None,
        description="The hull's competing phases. Default: HULLSCAN_REFERENCE, else the Materials Project's.",
    )
    model: Path | None = Field(None, description="The checkpoint to start from. Default: the shipped one.")

    rounds: Positive = Field(3, description="Each round screens, calculates and fine-tunes.")
    budget: Budget = Field(
        [100],
        min_length=1,
        description="Calculations per round: one number, or a list whose last one repeats.",
    )
    cutoff: Energy | None = Field(
        None,
        description="Only compounds predicted this near the hull are calculated. Default: 0.1 above the "
        "threshold and at least 0.2, or wider, by the model's error, if too few compounds pass.",
    )
    threshold: Energy = Field(0.1, description="A compound calculated to lie this near the hull is a find.")
    strategy: Annotated[Strategy, AnyCase] = Field(
        "probability",
        description="probability: the likeliest finds, kept diverse. greedy: the lowest predictions. "
        "paper: a random first round, one fit, then the lowest predictions. random: no model at all.",
    )
    random_share: Fraction = Field(
        0.05,
        description="With probability: the fraction sampled uniformly from all compounds under the cutoff.",
    )
    stop_below: Energy = Field(
        0.5, description="Stop early when fewer finds than this are expected under the cutoff."
    )
    skip_known: Switch | None = Field(
        None,
        description="Choose no compound whose composition the reference lists, in any structure. "
        "Default: true for DFT, else false.",
    )
    end_members: Switch = Field(
        True, description="Add each compound's end members, such as KMgF3 for KMgF2H, to the hull."
    )
    verify: Count = Field(
        3,
        description="At the end, search for competitors and compute phonons for this many of the best finds.",
    )
    distortion_limit: Count = Field(
        300,
        description="At the end, try octahedral tilts and the cis ordering on at most this many perovskites "
        "that they could bring within the threshold, calculated or not, the most promising first.",
    )
    distortions: Count = Field(
        0, description="Also try them on this many of the best finds, whatever that limit."
    )
    seed: Count = Field(0, description="For the random draws and the fine-tuning.")

    calculator: Annotated[Literal["potential", "vasp", "espresso", "replay"], AnyCase] = Field(
        "potential", description="potential (model-labelled, needs no DFT code), vasp, espresso or replay."
    )
    potential: Potential | None = Field(
        None,
        description="A machine-learned potential: the calculator, or with DFT the one that relaxes the "
        "candidates first. A campaign that has begun keeps its model unless one is named.",
    )
    vasp: Vasp | None = Field(None, description="VASP with the Materials Project's settings.")
    espresso: Espresso | None = Field(None, description="Quantum ESPRESSO with SSSP.")
    replay: Replay | None = Field(None, description="A table of finished results.")
    drop_above: Energy | None = Field(
        0.4,
        description="No DFT for a compound that the potential puts this far above the hull. null: never.",
    )
    wait_for: Annotated[Fraction, Field(gt=0)] | None = Field(
        None, description="A round ends when this fraction of its jobs is done. Default: 0.9 for DFT, else 1."
    )

    workers: Annotated[Count, Field(le=1024)] | None = Field(
        None,
        description="Concurrent jobs on this machine; 0 leaves them to `hullscan worker`. "
        "Default: 1 for DFT, else one per CPU.",
    )
    actors: Count | None = Field(
        None,
        description="Ray actors that screen; 0 screens without Ray. Default: one per GPU, else one per CPU.",
    )
    ray: str | None = Field(
        None, description="A Ray cluster to join. Default: RAY_ADDRESS, else a private one."
    )
    mongodb: SecretStr | None = Field(
        None,
        description="A database's URI. Default: HULLSCAN_MONGODB_URI, else a private one in the directory.",
    )

    def get_calculator(self) -> Calculator:
        return getattr(self, self.calculator) or create_calculator(self.calculator, {})

    @property
    def first_cutoff(self) -> float:
        """The cutoff with which each round begins."""
        return max(0.2, round(self.threshold + 0.1, 9)) if self.cutoff is None else self.cutoff

    def get_budget(self, round_number: int) -> int:
        return self.budget[min(round_number, len(self.budget)) - 1]
