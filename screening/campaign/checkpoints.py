"""The checkpoints in a campaign's directory, and which of them is the current model."""

from pathlib import Path

from dft.core.progress import console
from dft.store.documents import ModelDocument
from screening.campaign.campaign import Campaign
from training.model import Model


def save_checkpoint(campaign: Campaign, model: Model, fields: ModelDocument) -> str:
    """Returns its digest. With a copy, a campaign keeps its model when a later release ships another."""
    digest = model.digest
    file = _get_path(digest)
    model.save(campaign.directory / file)
    document: ModelDocument = {
        "_id": digest,
        "campaign": campaign.name,
        "file": str(file),
        "scale": model.scale,
    }
    campaign.store.models.insert_missing([document | fields])
    return digest


def load_current_model(campaign: Campaign, initial: Model) -> Model:
    """The last adopted checkpoint that still exists, else the first one, else `initial`."""
    adopted = [
        each["tuned_model"]
        for each in campaign.store.rounds.find_rounds(campaign.name)
        if each.get("adopted")
    ]
    (document,) = campaign.store.campaigns.find_campaigns(campaign.name)
    for digest in [*reversed(adopted), document["model"]]:
        if (path := campaign.directory / _get_path(digest)).exists():
            return Model.load(path)
        if digest != initial.digest:
            console.print(f"{path} is missing, so an earlier model ranks this round and is fine-tuned again.")
    save_checkpoint(campaign, initial, {"round": 0})
    return initial


def get_current_error(campaign: Campaign) -> float:
    """The current model's mean absolute error on held-out results, in eV/atom; 0 before there are any."""
    checked = [each for each in campaign.store.rounds.find_rounds(campaign.name) if each.get("held_out")]
    return min(checked[-1]["held_out_mae"], checked[-1]["held_out_mae_before"]) if checked else 0.0


def _get_path(digest: str) -> Path:
    return Path("models") / f"{digest}.safetensors"
