"""Run a campaign, and read its results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dft.core.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from pymatgen.analysis.phase_diagram import PhaseDiagram
    from pymatgen.core import Structure

    from dft.store import Store


def run_campaign(
    file: str | Path | None = None, *, directory: str | Path = "campaign", **settings: Any
) -> DataFrame:
    """Run a campaign, or resume it after any interruption.

    Args:
        file: A campaign file; by default the bundled example.
        directory: Where the campaign keeps its database, checkpoints and runs.
        **settings: Keys of a campaign file that replace the file's, such as `rounds=1`.

    Returns:
        All its results, nearest the hull first, as `CampaignResults.query_results` gives them but without
        the structures.

    Raises:
        InputError: The settings cannot work, another driver is running the campaign, or its first
            calculations all fail.
    """
    from screening.campaign.file import EXAMPLE, read_settings
    from screening.campaign.run import run

    return _to_table(run(read_settings(file or EXAMPLE, **settings), directory, best=None))


@contextmanager
def open_campaign(directory: str | Path = "campaign", name: str | None = None) -> Iterator[CampaignResults]:
    """Open a running or finished campaign for the length of a `with` block.

    Args:
        directory: The campaign's directory. `HULLSCAN_MONGODB_URI`, if it is set, names the database instead.
        name: The campaign, where several share the database. By default all of them.

    Raises:
        InputError: There is no such campaign.
    """
    from dft.store import open_store

    with open_store(directory, create=False) as store:
        store.campaigns.find_campaigns(name)
        yield CampaignResults(store, name, Path(directory))


class CampaignResults:
    """What `open_campaign` gives. `store.uri` is the database's address, for pymongo."""

    def __init__(self, store: Store, name: str | None, directory: Path | None = None) -> None:
        self.store, self.name, self.directory = store, name, directory

    def query_results(self, *, structures: bool = True, imported: bool = False, **filters: Any) -> DataFrame:
        """Find the results that meet all `filters`.

        Args:
            structures: Add the column `structure`, with each relaxed cell as a pymatgen `Structure`.
            imported: Give the imported entries instead, as `hullscan query --imported` does.
            **filters: The fields of `screening.query.Filters`, such as `elements=["O"]`,
                `sites={"A": ["K", "Rb"]}`, `max_distance=0.05` (eV/atom) or `limit=10`.

        Returns:
            One row a result, nearest the hull first, with the columns of `hullscan query --json`.

        Raises:
            InputError: A filter names an unknown element, site or calculator.
        """
        from screening.query import query
        from screening.results.imported import query_imported

        find_rows = query_imported if imported else query
        table = _to_table(find_rows(self.store, **{"campaign": self.name, **filters}))
        if structures:
            table["structure"] = self._load_structures(table["calculation"])
        return table

    def get_structure(self, result: Series | Mapping[str, Any]) -> Structure:
        """The relaxed structure of a row of results. Raises `InputError` if its calculator gave none."""
        (structure,) = self._load_structures([result["calculation"]])
        if structure is None:
            raise InputError(f"the result {result['formula']} has no structure")
        return structure

    def get_phase_diagram(
        self, system: str | Iterable[str], reference: str | Path | None = None
    ) -> PhaseDiagram:
        """Build the phase diagram that the campaign's results in a chemical system are measured against.

        Args:
            system: Its elements, as `"K-Mg-F-H"` or as symbols.
            reference: The file of competing phases, if it has moved since the campaign ran.

        Returns:
            A pymatgen `PhaseDiagram` of the known phases, the competitors that the campaign added and
            its results, with formation energies.

        Raises:
            InputError: Several campaigns are open, or the hull lacks one of the elements.
        """
        from screening.results.phase_diagram import build_phase_diagram

        elements = system.split("-") if isinstance(system, str) else map(str, system)
        return build_phase_diagram(self.store, self.name, list(elements), reference)

    def get_status(self) -> DataFrame:
        """One row a campaign, with the columns of `hullscan status --json`."""
        from pandas import DataFrame

        from screening.results.status import get_campaign_status

        return DataFrame(get_campaign_status(self.store, self.name))

    def write_report(self, path: str | Path) -> None:
        """Write the campaign's self-contained HTML report to `path`, as `hullscan report` does."""
        from screening.results.report.page import write_report

        write_report(self.store, Path(path), self.name, directory=self.directory)

    def _load_structures(self, identifiers: Iterable[str]) -> list[Structure | None]:
        identifiers = list(identifiers)
        crystals = {key: entry.crystal for key, entry in self.store.entries.get_entries(identifiers).items()}
        return [crystal.to_pymatgen() if (crystal := crystals.get(key)) else None for key in identifiers]


def _to_table(rows: list[dict[str, Any]]) -> DataFrame:
    """Even without rows it has the columns, so that code which selects them works."""
    from pandas import DataFrame

    from screening.query import COLUMNS

    return DataFrame(rows) if rows else DataFrame(columns=["formula", *COLUMNS])
