"""One driver a campaign. The lease is in the store, so it holds across machines."""

import _thread
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from dft.core.errors import InputError
from dft.core.progress import console
from dft.core.states import LEASE_SECONDS
from dft.processes.identity import describe_process, is_known_dead
from dft.store import Store
from dft.store.documents import LeaseDocument

RENEWAL_SECONDS = 1


@contextmanager
def hold_lease(store: Store, campaign: str) -> Iterator[None]:
    """Hold the campaign for the length of a `with` block, or raise `InputError` if a living driver does."""
    token = uuid.uuid4().hex
    lease = cast(LeaseDocument, describe_process(os.getpid()))
    lease = lease | {"_id": campaign, "token": token, "host": socket.gethostname(), "beat": 0}
    while (current := store.leases.get_document(campaign)) is None or current["token"] != token:
        if current is None:
            store.leases.insert_missing([lease])
        elif _is_renewed(store, current):
            raise InputError(
                f"the campaign {campaign!r} is already being run "
                f"by process {current['pid']} on {current['host']}"
            )
        else:
            store.leases.delete_unchanged(current)

    released = threading.Event()

    def renew_periodically() -> None:
        while not released.wait(RENEWAL_SECONDS):
            if not store.leases.renew_lease(campaign, token) and not released.is_set():
                console.print("Another driver has taken over this campaign.")
                _thread.interrupt_main()
                return

    threading.Thread(target=renew_periodically, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        store.leases.release_lease(campaign, token)


def _is_renewed(store: Store, lease: LeaseDocument) -> bool:
    """Watches for a change rather than comparing times, so the machines' clocks need not agree."""
    for _ in range(LEASE_SECONDS // RENEWAL_SECONDS):
        if is_known_dead(lease):
            return False
        time.sleep(RENEWAL_SECONDS)
        if (current := store.leases.get_document(lease["_id"])) != lease:
            return current is not None
    return False
