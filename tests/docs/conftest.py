import pytest


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def default_store(store, monkeypatch):
    """An empty store that the commands use, so that no example has to start a server of its own."""
    monkeypatch.setenv("HULLSCAN_MONGODB_URI", store.uri)
    return store
