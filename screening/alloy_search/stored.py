"""The finished calculations of alloy campaigns, as a training set."""

import numpy as np

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.store import Store
from training.alloys.dataset import AlloyDataset


def load_alloy_dataset(store: Store, campaign: str | None = None) -> AlloyDataset:
    """The energies of one alloy campaign, or of all, each with the structure that it started from."""
    alloys = [each for each in store.campaigns.find_campaigns() if "alloy" in each.get("identity", {})]
    identities = {each["_id"]: each["identity"] for each in alloys if campaign in (None, each["_id"])}
    if not identities:
        raise InputError(f"the store has no alloy campaign{f' named {campaign!r}' if campaign else ''}")
    names = sorted(identities)
    volumes = {item for identity in identities.values() for item in identity["volume"].items()}
    if len({identity["calculator"] for identity in identities.values()}) > 1 or len(volumes) > len(
        dict(volumes)
    ):
        raise InputError(f"{', '.join(names)} differ in calculator or volumes: choose one with --campaign")

    identifiers = dict.fromkeys(
        candidate["calculation"] or ""
        for name in names
        for candidate in sorted(store.candidates.find_candidates(name), key=lambda found: found["index"])
    )
    stored = store.entries.get_entries(identifiers)
    entries = [stored[identifier] for identifier in identifiers if identifier in stored]
    if not entries:
        raise InputError("too few structures: no calculation has finished yet")
    starts = {each["_id"]: each["starts"][0] for each in store.calculations.find_by_ids(stored, ["starts"])}
    crystals = [Crystal.from_row(starts[entry.id]) for entry in entries]
    energies = np.array([entry.comparable_energy for entry in entries])
    return AlloyDataset(crystals, energies, entries[0].scale, entries[0].model_labelled)
