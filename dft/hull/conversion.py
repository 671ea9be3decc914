"""A JSON file of entries as a reference table, curated as an import would be."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.core.plausibility import E_FORM_RANGE
from dft.core.scales import UNSTATED
from dft.curation.rules import resolve_formation_energy
from dft.curation.staging import Staging

_SCHEMA = pa.schema(
    dict.fromkeys(("id", "formula", "scale"), pa.string())
    | dict.fromkeys(("e_form", "energy"), pa.float64())
    | {
        "lattice": pa.list_(pa.float64()),
        "numbers": pa.list_(pa.uint8()),
        "frac_coords": pa.list_(pa.float64()),
    }
)


def write_table(entries: Path, table: Path) -> None:
    """The table's metadata counts the entries that were left out, by kind of reason."""
    with closing(Staging([entries])) as staging:
        if not all(
            str(row.reason).startswith("unknown settings") for rows in staging.read_batches() for row in rows
        ):
            _write_staged_entries(staging, entries, table)
            return
    # Bare energies, such as those of PDEntry objects, make a hull on a scale of their own.
    with closing(Staging([entries], scale=UNSTATED)) as staging:
        _write_staged_entries(staging, entries, table)


def _write_staged_entries(staging: Staging, entries: Path, table: Path) -> None:
    left_out: Counter[str] = Counter()
    scales, example = set(), ""
    with write_atomically(table) as partial, pq.ParquetWriter(partial, _SCHEMA, compression="zstd") as writer:
        for batch in staging.read_batches(5000):
            rows = []
            for _, source, formula, reason, entry in batch:
                elemental = staging.elemental.get(entry.scale, {}) if entry else {}
                e_form = resolve_formation_energy(entry, elemental, {}) if entry else None
                if e_form is not None and not E_FORM_RANGE[0] <= e_form <= E_FORM_RANGE[1]:
                    reason = f"outlier: its formation energy is {e_form:.4g} eV/atom"
                if reason or entry is None or e_form is None:
                    reason = reason or "no pure element: its formation energy is unknown"
                    left_out[reason.partition(":")[0]] += 1
                    example = example or f"{source}: {reason}"
                    continue
                scales.add(entry.scale.partition(":")[0])
                energy = None if entry.energy is None else entry.energy + entry.correction
                row = {"id": entry.properties.get("source_id"), "formula": formula, "scale": min(scales)}
                row |= {"e_form": e_form, "energy": energy}
                rows.append(row | (entry.crystal.to_row() if entry.crystal else {}))
            writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
        if not scales:
            raise InputError(f"none of the {staging.count:,} entries can be used; the first is {example}")
        if len(scales) > 1:
            raise InputError(
                f"{entries}: one hull takes one scale, but it has {' and '.join(sorted(scales))}"
            )
        writer.add_key_value_metadata({"left_out": ", ".join(f"{n:,} ({k})" for k, n in left_out.items())})
