"""Where Nequix-OAM's weights come from."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from dft.core.errors import InputError
from dft.potentials import nequix


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """A directory that stands for the makers' address, with an empty cache."""
    (directory := tmp_path / "served").mkdir()
    monkeypatch.setenv("HULLSCAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HULLSCAN_WEIGHTS_DIRECTORY")
    monkeypatch.delenv("HULLSCAN_OFFLINE")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        monkeypatch.setattr(nequix, "URL", f"http://127.0.0.1:{server.server_port}/{nequix.FILE_NAME}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield directory
        server.shutdown()


def test_the_weights_are_downloaded_once(served_directory, shared_data):
    (served := served_directory / nequix.FILE_NAME).symlink_to(shared_data / "potentials" / nequix.FILE_NAME)
    path = nequix.fetch_nequix_file()
    served.unlink()
    assert nequix.fetch_nequix_file() == path
    assert nequix.read_nequix_weights(path).cutoff == 6


def test_a_failed_download_names_the_alternatives_and_is_not_cached(served_directory, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"404.*HULLSCAN_WEIGHTS_DIRECTORY.*7net-l3i5"):
        nequix.fetch_nequix_file()
    (served_directory / nequix.FILE_NAME).write_bytes(b"{}\n")
    with pytest.raises(InputError, match="its checksum is"):
        nequix.fetch_nequix_file()
    assert not list(tmp_path.glob("cache/**/*.nqx"))
    monkeypatch.setenv("HULLSCAN_OFFLINE", "1")
    with pytest.raises(InputError, match="HULLSCAN_OFFLINE forbids"):
        nequix.fetch_nequix_file()


def test_other_weights_in_the_weights_directory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HULLSCAN_WEIGHTS_DIRECTORY", str(tmp_path))
    with pytest.raises(InputError, match="No such file"):
        nequix.read_nequix_weights(nequix.fetch_nequix_file())
    (tmp_path / nequix.FILE_NAME).write_bytes(b"{}\n")
    with pytest.raises(InputError, match="checksum"):
        nequix.read_nequix_weights(nequix.fetch_nequix_file())
