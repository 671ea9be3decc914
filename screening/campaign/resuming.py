"""What a campaign that has begun keeps, whatever the current defaults are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.store import open_store
from dft.store.documents import CampaignDocument
from dft.store.store import has_database
from dft.workflows.steps import OFFLINE_MODEL
from screening.campaign.settings import Settings

CHECKS_OFF = {"end_members": False, "verify": 0, "distortion_limit": 0}


@contextmanager
def read_stored_campaigns(directory: Path, uri: str | None) -> Iterator[dict[str, CampaignDocument]]:
    """Yield the campaigns by name, without creating a database. A private server runs during the block."""
    if not (uri or has_database(directory)):
        yield {}
        return
    with open_store(directory, uri, create=False) as store:
        yield {campaign["_id"]: campaign for campaign in store.campaigns.find_campaigns()}


def resolve_checks(
    settings: Settings, stored: CampaignDocument | None, impossible: Iterable[str]
) -> Settings:
    """Return `settings` with the checks that the campaign runs.

    Args:
        settings: A check that they do not name stays as it was in a campaign that has begun.
        stored: The campaign's document, or None if it is new. Version 0.2.0 had none of these checks.
        impossible: The keys of `CHECKS_OFF` that cannot be run.
    """
    unnamed = CHECKS_OFF.keys() - settings.model_fields_set
    kept = {key: stored.get("settings", {}).get(key, CHECKS_OFF[key]) for key in unnamed} if stored else {}
    return settings.model_copy(update=kept | {key: CHECKS_OFF[key] for key in impossible})


def resolve_calculators(
    calculator: Calculator, potential: Potential | None, stored: CampaignDocument | None
) -> tuple[Calculator, Potential]:
    """Return a campaign's calculator and its potential, which are one object if the first is a potential.

    Args:
        calculator: The calculator that the settings give.
        potential: The settings' potential. If it names no model, a campaign that has begun keeps its own.
        stored: The campaign's document, or None if it is new.
    """
    potential = calculator if isinstance(calculator, Potential) else potential or Potential()
    if stored and "model" not in potential.model_fields_set:
        settings = stored.get("potential", {"model": OFFLINE_MODEL})
        potential = Potential.model_validate(potential.model_dump() | settings)
    return potential if isinstance(calculator, Potential) else calculator, potential
