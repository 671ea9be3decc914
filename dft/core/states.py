"""The states of calculations and campaigns. Apart from the store, so that commands start without it."""

STATES = ("waiting", "running", "done", "failed", "dropped")
LEASE_SECONDS = 20  # without a heartbeat, after which a campaign's driver counts as dead
