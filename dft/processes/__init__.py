"""Child processes: their installation, their supervision and their identity."""
