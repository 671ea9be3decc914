"""The version of the stored documents, and every index."""

SCHEMA_VERSION = 1
DATABASE = "hullscan"  # unless the URI names another

Keys = list[tuple[str, int]]

INDEXES: dict[str, list[Keys]] = {
    "entries": [[("elements", 1)]],
    "calculations": [[("state", 1), ("finished", 1)], [("batch", 1)]],
    "candidates": [[("campaign", 1), ("round", 1)], [("calculation", 1)]],
    "competitors": [[("campaign", 1)]],
    "checks": [[("campaign", 1), ("kind", 1)]],
    "results": [
        [("e_above_hull", 1)],
        *([(field, 1), ("e_above_hull", 1)] for field in ("elements", "campaign", "round", "calculator")),
        *([(field, 1)] for field in ("formula", "band_gap", "magnetization")),
    ],
}

# What FireWorks looks up while it runs a job, under the names that `lpad admin tuneup` would give them.
# Its other indexes would slow each submission and serve only its reports.
QUEUE_INDEXES: dict[str, list[Keys]] = {
    "fireworks": [
        [("state", -1), ("spec._priority", -1), ("created_on", 1)],
        [("state", -1), ("spec._category", 1), ("spec._priority", -1)],
        [("launches", 1)],
    ],
    "workflows": [[("nodes", 1)]],
}
QUEUE_UNIQUE_KEYS = {"fireworks": "fw_id", "launches": "launch_id"}
