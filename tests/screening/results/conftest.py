import pytest

from benchmarks.synthetic_campaign import fill_store


@pytest.fixture
def results(store, monkeypatch):
    """The documents of a made-up campaign, in a store that commands find too."""
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    return fill_store(store, 300)
