"""The LaunchPad from which hullscan's own workers feed FireWorks' rockets."""

import time
from typing import Any

from fireworks import Firework, FWAction, FWorker, Launch, LaunchPad

from dft.store import Store
from dft.store.launchpad import LaunchPadRepository
from dft.workflows.attempt import WorkerContext
from dft.workflows.state import HEARTBEAT_SECONDS


class WorkerLaunchPad(LaunchPad):
    """Unlike the stock one, it waits out a database outage and keeps no copy of each launch in memory."""

    def __init__(self, store: Store, context: WorkerContext) -> None:
        super().__init__(store.uri, name=store.db.name, uri_mode=True, strm_lvl="CRITICAL")
        self.context = context
        self._repository = LaunchPadRepository(self.db)  # not journalled: a lost write can be repaired
        self._launch: Launch  # the current one
        self._identifier, self._ping_time = "", 0.0

    def checkout_fw(self, fworker: FWorker, launch_dir: str, *_: Any) -> tuple[Firework | None, int | None]:
        firework = self._repository.reserve_firework(fworker.query)
        if firework is None:
            return None, None
        (launch_id,) = self._repository.reserve_ids("next_launch_id", 1)
        self._launch = Launch("RUNNING", launch_dir, fworker, launch_id=launch_id, fw_id=firework["fw_id"])
        self._identifier, self._ping_time = firework["_id"], time.monotonic()
        self._repository.save_launch(self._identifier, self._launch.to_db_dict(), is_new=True)
        return Firework.from_dict(firework | {"launches": [], "archived_launches": []}), launch_id

    def ping_launch(self, launch_id: int, *_: Any, **__: Any) -> None:
        """A rocket pings three times around each task, however short, so most pings are skipped."""
        if launch_id == self._launch.launch_id and time.monotonic() - self._ping_time > HEARTBEAT_SECONDS:
            self._ping_time = time.monotonic()
            self._launch.touch_history()
            self._repository.ping_launch(self._launch.to_db_dict())

    def complete_launch(
        self, launch_id: int, action: FWAction | None = None, state: str = "COMPLETED"
    ) -> None:
        self._launch.state, self._launch.action = state, action
        self._repository.save_launch(self._identifier, self._launch.to_db_dict(), is_new=False)
