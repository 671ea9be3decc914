"""Tags that some VASP versions omit from vasprun.xml, read from the INCAR and OUTCAR beside it."""

import lzma
import re
import zlib
from pathlib import Path

from monty.io import zopen
from monty.os.path import zpath

from dft.core.errors import CalculationError

_TAG = re.compile(r"(?:^|;)[ \t]*(IVDW|LVDW|LUSE_VDW|ML_LMLFF|LSOL)[ \t]*=[ \t]*([\w.]+)", re.I | re.M)
_HEADER_LENGTH = 1 << 20  # characters; an OUTCAR lists its tags before the first ionic step


def read_adjacent_tags(vasprun: Path) -> dict[str, str]:
    """Read the dispersion, force-field and solvation tags of the run that wrote `vasprun`.

    Args:
        vasprun: The run's XML file. For `vasprun.xml.relax2.gz`, `INCAR.relax2` and `OUTCAR.relax2` are read.

    Returns:
        Values by upper-case tag. The OUTCAR's override the INCAR's.

    Raises:
        CalculationError: One of the files exists and cannot be read.
    """
    match = re.fullmatch(r"vasprun\.xml(.*?)(?:\.gz|\.bz2|\.xz)?", vasprun.name)
    tags: dict[str, str] = {}
    for name in ("INCAR", "OUTCAR") if match else ():
        path = Path(zpath(vasprun.with_name(name + (match[1] if match else ""))))
        if not path.is_file():
            continue
        try:
            with zopen(path, "rt", encoding="latin1") as file:
                text = re.sub(r"[#!].*", "", str(file.read(_HEADER_LENGTH)))
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise CalculationError(f"{path} is damaged: {error}") from None
        tags |= {tag.upper(): value for tag, value in _TAG.findall(text)}
    return tags
