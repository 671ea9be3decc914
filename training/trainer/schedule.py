"""Training settings: the optimiser and the learning rate schedule."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from training.networks.architecture import Architecture

_MIN_LR_FACTOR = 0.1  # of the learning rate, at the ends of a cycle
_WARM_UP_FRACTION = 0.03  # of the run


class Schedule(BaseModel):
    """The defaults are tuned for the `compact` network."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # `muon` orthogonalises the updates of the weight matrices, and leaves the rest to AdamW.
    optimizer: Literal["muon", "adamw"] = "muon"
    course: Literal["linear", "cyclical"] = "linear"
    learning_rate: PositiveFloat = 6e-3
    weight_decay: float = Field(0.03, ge=0)
    batch_size: PositiveInt = 256  # structures in one step, over all workers
    epochs: PositiveInt = 30
    cycles: PositiveInt = 3
    half: bool | None = None  # bfloat16 arithmetic; by default where the hardware has it
    seed: int = Field(0, ge=0)

    def get_lr_factor(self, progress: float) -> float:
        """Return the multiplier of `learning_rate` at `progress`, the completed fraction of the run."""
        if self.course == "cyclical":
            return 1 - (1 - _MIN_LR_FACTOR) * abs(2 * (progress * self.cycles % 1) - 1)
        return min(progress / _WARM_UP_FRACTION, (1 - progress) / (1 - _WARM_UP_FRACTION))

    def for_fine_tuning(self) -> "Schedule":
        return self.model_copy(update={"learning_rate": self.learning_rate / 10})


def get_default_schedule(architecture: Architecture) -> Schedule:
    """The paper's settings for the paper's networks, and otherwise the defaults."""
    if architecture.network == "elemnet":
        return Schedule(optimizer="adamw", learning_rate=1e-3, weight_decay=1e-6, batch_size=200)
    if not architecture.layer_norm:
        paper = {"learning_rate": 1.25e-4, "weight_decay": 1e-6, "batch_size": 512, "epochs": 390}
        return Schedule.model_validate({"optimizer": "adamw", "course": "cyclical"} | paper)
    return Schedule()
