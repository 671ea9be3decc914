"""Results on standard output, as an aligned table or as JSON, and the checks on an output file."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dft.core.errors import InputError
from dft.core.files import check_replaceable

if TYPE_CHECKING:
    import pyarrow as pa

PREVIEW_ROWS = 10
_LINES_PER_WRITE = 10_000


def print_rows(
    rows: Sequence[Mapping[str, Any]], *, as_json: bool = False, columns: Sequence[str] | None = None
) -> None:
    """Print rows as a left-aligned table with three decimals, or as a JSON list.

    The table is plain text, because `rich.table` takes ten times as long as JSON.

    Args:
        rows: The rows. An empty list prints no table.
        as_json: Whether to print JSON, which has every key and full precision.
        columns: The keys that the table shows. The default is the keys of the first row.
    """
    if as_json:
        print(json.dumps(rows, allow_nan=False))
    elif rows:
        cells = [[name, *[_format_cell(row, name) for row in rows]] for name in columns or rows[0]]
        template = "  ".join(f"%-{max(map(len, column))}s" for column in cells)
        lines = (f"{(template % row).rstrip()}\n" for row in zip(*cells, strict=True))
        while chunk := "".join(islice(lines, _LINES_PER_WRITE)):
            sys.stdout.write(chunk)
        sys.stdout.flush()  # before any message on standard error


def list_filled_columns(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> list[str]:
    """Return those of `names` that have a value in at least one row."""
    return [name for name in names if any(row.get(name) is not None for row in rows)]


def print_relaxed_table(table: pa.Table, leading: Sequence[str], as_json: bool, is_preview: bool) -> None:
    """Print the rows of `relax` or `screen --relax`, and a summary on standard error.

    Args:
        table: The rows.
        leading: The columns that a text table shows first.
        as_json: Whether to print JSON, which has every row and column.
        is_preview: Whether a text table shows only the first rows.
    """
    from dft.core.progress import console
    from screening.stability.output import iterate_rows

    rows = list(iterate_rows(table.slice(0, PREVIEW_ROWS) if is_preview and not as_json else table))
    optional = ["space_group", "dynamically_stable", "distortion", "energy_gain"]
    optional += ["known_id", "known_structure", "decomposition", "note"]
    print_rows(rows, as_json=as_json, columns=[*leading, *list_filled_columns(rows, optional)])
    if rows:
        console.print(f"Energies are model-labelled, from the potential {rows[0]['potential']}, in eV/atom.")
    if failures := table["e_form"].null_count:
        console.print(
            f"{failures:,} of {len(table):,} compounds have no energy; their note gives the reason."
        )


def check_output_file(
    out: Path,
    suffixes: Sequence[str],
    inputs: Iterable[Path | str | None],
    command: str,
    is_own: Callable[[Path], bool],
    force: bool,
) -> None:
    """Raise the `InputError` that writing `out` would otherwise cause only after the work.

    Args:
        out: The output file.
        suffixes: Those that the command can write.
        inputs: Files that even `force` must not replace. Other text is ignored.
        command: As for `check_replaceable`, like `is_own` and `force`.
    """
    # Unlike `Path.is_file`, `os.path.isfile` accepts an overlong name.
    if out.exists() and any(path and os.path.isfile(path) and out.samefile(path) for path in inputs):  # noqa: PTH113
        raise InputError(f"{out}: is also an input, which would be overwritten")
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: the output's name must end in {' or '.join(suffixes)}")
    check_replaceable(out, command, is_own, force)
    parent = next(directory for directory in out.absolute().parents if directory.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{out}: cannot write in {parent}")


@contextmanager
def use_shard_directory(out: Path | None) -> Iterator[Path | None]:
    """Yield a hidden directory beside `out`. It stays if the block fails, so that the next run resumes."""
    directory = out and out.with_name(f".{out.name}.shards")
    yield directory
    if directory:
        shutil.rmtree(directory, ignore_errors=True)


def _format_cell(row: Mapping[str, Any], name: str) -> str:
    value = row.get(name)
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, str):
        return value if value.isprintable() else " ".join(value.split())
    if value is None:
        return ""
    if isinstance(value, dict):  # a decomposition: the atom fraction of each phase
        ids = row.get("decomposition_ids") or {}
        return " + ".join(
            [
                f"{part:.2f} {phase}" + (f" ({ids[phase]})" if phase in ids else "")
                for phase, part in value.items()
            ]
        )
    return str(value)
