"""A full disk and a damaged database end in one line with the cause and the remedy."""

import errno
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from pymongo.errors import OperationFailure

from dft.core.errors import InputError
from dft.core.files import write_atomically
from dft.store import open_store
from screening.cli import main
from screening.cli.failures import describe_failure


@pytest.fixture
def campaign_directory(tmp_path):
    """A stopped database. `collection_file` holds its campaigns."""
    with open_store(tmp_path / "campaign") as store:
        store.db.campaigns.insert_one({"_id": "c"})
        (statistics,) = store.db.campaigns.aggregate([{"$collStats": {"storageStats": {}}}])
    name = statistics["storageStats"]["wiredTiger"]["uri"].rpartition(":")[2]
    server = tmp_path / "campaign" / "mongodb"
    return SimpleNamespace(path=server.parent, server=server, collection_file=server / "data" / f"{name}.wt")


@pytest.mark.parametrize("part", ["metadata", "collection"])
def test_a_damaged_database_gives_one_line(campaign_directory, hullscan, part):
    metadata_file = campaign_directory.server / "data" / "WiredTiger.wt"
    file = metadata_file if part == "metadata" else campaign_directory.collection_file
    content = file.read_bytes()
    file.write_bytes(content[:4096] + b"x" * (len(content) - 4096))
    (line,) = hullscan("status", status=2, timeout=120).stderr.splitlines()
    assert "the database is damaged" in line
    assert "--repair" in line


def test_a_damaged_address_file_is_written_again(campaign_directory):
    (campaign_directory.server / "server.json").write_text('{"passw')
    with open_store(campaign_directory.path, create=False) as store:
        assert store.db.campaigns.count_documents({}) == 1


def test_a_disk_too_small_for_an_index_is_named(tmp_path, monkeypatch):
    def refuse_index(*_):
        raise OperationFailure("available disk space of 9 bytes is less than required minimum", 14031)

    monkeypatch.setattr("pymongo.collection.Collection.create_indexes", refuse_index)
    with pytest.raises(InputError, match=r"too small for MongoDB.*larger disk"), open_store(tmp_path):
        pass


def test_a_full_disk_gives_one_line(tmp_path, monkeypatch, capsys):
    def write_output(**_):
        with write_atomically(tmp_path / "out.csv"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(main, "app", write_output)
    with pytest.raises(SystemExit, match="2"):
        main.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"hullscan: {tmp_path / 'out.csv'}: the disk is full")
    assert describe_failure(OSError(errno.EIO, "Input/output error")) is None


def test_a_full_temporary_directory_names_tmpdir():
    with closing(sqlite3.connect("")) as database, pytest.raises(sqlite3.OperationalError) as raised:
        database.executescript("PRAGMA max_page_count = 1; CREATE TABLE records (entry)")
    assert "TMPDIR" in describe_failure(raised.value)
