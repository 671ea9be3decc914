"""Which host may run the server on a directory.

On Lustre or GPFS, `flock` may be local to a node, so the locks of `server.py` do not exclude another one. The
exclusive creation of a file does. Claims are numbered files, and the highest is in force. The server's
supervisor touches its claim while it runs, marks it released when it stops, and kills the server if a higher
claim appears.
"""

import socket
import time
from pathlib import Path

from dft.core.errors import InputError
from dft.core.progress import console
from dft.processes.supervisor import RELEASED

SILENT_SECONDS = 60  # after which the host of a claim is taken to have crashed
_MAX_CLOCK_SKEW_SECONDS = 600
_KEPT_CLAIM_COUNT = 20  # so that a host with a stale listing cannot create an old number again


def claim_directory(directory: Path) -> Path:
    """Create and return this host's claim. The caller knows that no server of this host uses `directory`.

    Raises:
        InputError: Another host is running the server.
    """
    claims = directory / "claims"
    claims.mkdir(exist_ok=True)
    number = max((int(path.name) for path in claims.iterdir() if path.name.isdigit()), default=0)
    while True:
        if number:
            _wait_until_abandoned(claims / str(number), directory)
        number += 1
        try:
            with (claims / str(number)).open("x") as file:
                file.write(socket.gethostname())
        except FileExistsError:
            continue
        (claims / str(number - _KEPT_CLAIM_COUNT)).unlink(missing_ok=True)
        return claims / str(number)


def create_remote_server_error(directory: Path, host: str) -> InputError:
    return InputError(
        f"{directory}: its database is running on {host} and listens only there; run this command on that "
        "host (with ssh, or `srun --overlap --jobid JOB`), or give the campaign a `mongodb` server that both "
        "can reach"
    )


def _wait_until_abandoned(claim: Path, directory: Path) -> None:
    host, touched = _read_claim(claim)
    if host in (RELEASED, socket.gethostname()) or touched < time.time() - _MAX_CLOCK_SKEW_SECONDS:
        return
    console.print(f"Checking for up to {SILENT_SECONDS} s whether {host} still runs the database.")
    deadline = time.monotonic() + SILENT_SECONDS
    while host != RELEASED and time.monotonic() < deadline:
        time.sleep(0.2)
        host, latest = _read_claim(claim)
        if latest != touched and host != RELEASED:
            raise create_remote_server_error(directory, host)


def _read_claim(claim: Path) -> tuple[str, float]:
    host = claim.read_text()  # opening it makes NFS refresh its attributes
    return host, claim.stat().st_mtime
