"""`import` against pymatgen doing the same curation, and its memory as the file grows.

The input is a sample of entries with structures, repeated with shifted energies in Alexandria's layout.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from harness import create_parser, print_figures, time_call

SAMPLE = "reference/entries/calc_compounds_norm.json.gz"


def write_copies(entries, copies, path):
    with path.open("w") as file:
        file.write('{"entries": [')
        for copy in range(copies):
            shifted = [entry | {"energy": entry["energy"] + 0.01 * copy} for entry in entries]
            file.write("," * bool(copy) + json.dumps(shifted)[1:-1])
        file.write("]}")
    return path


def measure_command(path):
    """CPU seconds and peak megabytes of the whole command."""
    command = [sys.executable, "-m", "screening", "import", path, "--dry-run", "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare_with_pymatgen(small, large):
    from monty.serialization import loadfn
    from pymatgen.entries.compatibility import MaterialsProject2020Compatibility

    from dft.entries.importing import import_entries

    def curate_with_pymatgen(path):
        entries = MaterialsProject2020Compatibility().process_entries(loadfn(path)["entries"])
        # Like hullscan, it finds space groups only where compositions and energies coincide.
        groups = {}
        for entry in entries:
            units = entry.composition.get_reduced_composition_and_factor()[1]
            groups.setdefault((entry.reduced_formula, round(entry.energy / units, 4)), []).append(entry)
        return sum(
            len({entry.structure.get_space_group_info(0.1) for entry in group}) if len(group) > 1 else 1
            for group in groups.values()
        )

    warnings.simplefilter("ignore")
    curate_with_pymatgen(small), import_entries([small], None)  # imports and caches
    summary, seconds = time_call(lambda: import_entries([large], None))
    kept, peer_seconds = time_call(lambda: curate_with_pymatgen(large))
    count = summary.accepted.total() + summary.rejected.total()
    return {
        "entries_per_second": count / seconds,
        "pymatgen_entries_per_second": count / peer_seconds,
        "speedup": peer_seconds / seconds,
        "kept": summary.accepted.total(),
        "pymatgen_kept": kept,
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--copies", type=int, nargs="+", default=[10, 100])
    options = parser.parse_args()
    entries = list(json.loads(gzip.decompress((options.data / SAMPLE).read_bytes())).values())
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # Before pymatgen is loaded here, because a child's peak memory starts at its parent's.
        for copies in options.copies:
            path = write_copies(entries, copies, directory / "large.json")
            seconds, megabytes = measure_command(path)
            figures[f"x{copies}_entries"] = copies * len(entries)
            figures[f"x{copies}_file_megabytes"] = path.stat().st_size / 2**20
            figures[f"x{copies}_seconds"] = seconds
            figures[f"x{copies}_peak_megabytes"] = megabytes
        figures |= compare_with_pymatgen(
            *(write_copies(entries, copies, directory / f"{copies}.json") for copies in (1, 10))
        )
    print_figures(figures, options.json)


if __name__ == "__main__":
    main()
