"""Programs that are not Python packages (mongod, pw.x), installed from conda-forge on first use."""

import asyncio
import re
import shutil
from pathlib import Path

from filelock import FileLock

from dft.core.errors import InputError
from dft.core.files import get_cache_directory
from dft.core.progress import console


def provision_packages(*specs: str) -> Path:
    """Install conda-forge packages into the cache directory, unless they are there already.

    Args:
        *specs: Conda match specifications, such as `mongodb>=8,<9`.

    Returns:
        The installation prefix, which contains `bin/` and `share/`.

    Raises:
        InputError: The packages cannot be resolved, downloaded or installed.
    """
    name = "+".join(re.sub(r"[^\w.]+", "-", spec) for spec in specs)
    prefix = get_cache_directory().resolve() / "programs" / name
    marker_file = prefix / ".complete"
    if marker_file.exists():
        return prefix
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_name(f"{name}.lock")):
        if not marker_file.exists():
            console.print(f"Installing {', '.join(specs)} from conda-forge into {prefix}")
            # Packages have their prefix written into them, so it cannot be built elsewhere and renamed.
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install_packages(specs, prefix))
            except Exception as error:  # rattler's errors share no base class
                cause = " ".join(str(error).split())
                raise InputError(f"cannot install {', '.join(specs)} from conda-forge: {cause}") from error
            marker_file.touch()
    return prefix


async def _install_packages(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
