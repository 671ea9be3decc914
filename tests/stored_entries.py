from dft.core.entry import Entry


def read_entries(store, query=None):
    """The entries that match a MongoDB query, read without the repositories."""
    return map(Entry.from_document, store.db.entries.find(query))
