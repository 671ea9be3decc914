"""MongoDB: typed documents, a repository for each collection, and a private server."""

from dft.store.store import Store, open_store

__all__ = ["Store", "open_store"]
