"""The hyperparameters of a network."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from training.graphs.merging import MAX_STEPS


class Architecture(BaseModel):
    """The defaults are the `compact` preset."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    network: Literal["cgat", "roost", "elemnet"] = "cgat"
    attention: Literal["vector", "scalar"] = "vector"
    node_update: Literal["hyper", "mlp"] = "mlp"
    edge_update: Literal["attention", "shell", "none"] = "none"
    node_size: PositiveInt = 96
    edge_size: PositiveInt = 32
    hidden_size: PositiveInt = 96  # of the attention and message networks
    heads: PositiveInt = 1
    steps: int = Field(3, ge=1, le=MAX_STEPS)
    roost_size: int = Field(64, ge=2)
    roost_hidden_size: PositiveInt = 64
    roost_steps: int = Field(1, ge=0)
    readout: tuple[PositiveInt, ...] = (192, 192)
    # Two additions to the paper's network, with which a small network converges in few epochs.
    layer_norm: bool = True
    composition_readout: bool = True  # Roost's vector is an input of the read-out, not only of the pooling
    atoms: PositiveInt = 5  # ElemNet only: the fixed number of atoms per cell


PRESETS = {
    "compact": Architecture(),
    # Schmidt et al., Sci. Adv. 7, eabi7948 (2021), Materials and Methods.
    "paper": Architecture(
        node_update="hyper",
        edge_update="attention",
        node_size=128,
        edge_size=512,
        hidden_size=512,
        heads=6,
        steps=5,
        roost_size=128,
        roost_hidden_size=256,
        roost_steps=3,
        readout=(1024, 1024, 512, 512, 256, 256, 128),
        layer_norm=False,
        composition_readout=False,
    ),
    "roost": Architecture(network="roost", roost_size=96, roost_hidden_size=192, roost_steps=3),
    "elemnet": Architecture(
        network="elemnet", readout=(*[1024] * 4, *[512] * 3, *[256] * 3, *[128] * 3, 64, 64, 32)
    ),
}
