import stat

import pytest

from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.store import Store, open_store
from tests.stored_entries import read_entries


def test_an_entry_is_stored_once_and_comes_back_whole(store, perovskite):
    crystal = perovskite()
    fields = {"composition": crystal.composition, "scale": "mp2020", "correction": -0.2, "crystal": crystal}
    first = Entry(id="a", energy=-4.0, **fields)
    assert store.entries.add_entries([first]) == 1
    assert (
        store.entries.add_entries(
            [Entry(id="a", energy=-9.0, **fields), Entry(id="b", energy=-3.0, **fields)]
        )
        == 1
    )
    assert [entry.to_document() for entry in read_entries(store, {"_id": "a"})] == [first.to_document()]
    assert store.db.entries.distinct("schema") == [1]


def test_grouping_does_not_spill_to_disk(store):
    store.db.notes.insert_many([{"_id": number, "kind": number % 2} for number in range(20)])
    grouping = {
        "aggregate": "notes",
        "pipeline": [{"$group": {"_id": "$kind", "n": {"$sum": 1}}}],
        "cursor": {},
    }
    explained = str(store.db.command("explain", grouping, verbosity="executionStats"))
    assert "'usedDisk': False" in explained
    assert "'usedDisk': True" not in explained


def test_another_schema_version_is_refused(store):
    store.db.meta.update_one({"_id": "schema"}, {"$set": {"schema": 99}})
    with pytest.raises(InputError, match="schema version 99"):
        Store(store.uri)


def test_a_folder_remembers_its_server_in_private(store, tmp_path):
    with open_store(tmp_path, store.uri):
        pass
    assert stat.S_IMODE((tmp_path / "mongodb" / "uri").stat().st_mode) == 0o600
    with open_store(tmp_path, create=False) as again:
        assert again.uri == store.uri


def test_looking_at_a_folder_without_a_campaign_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="holds no campaign"), open_store(tmp_path / "typo", create=False):
        pass
    assert not list(tmp_path.iterdir())


def test_errors_do_not_show_the_password(server_uri):
    wrong_password = server_uri.replace("hullscan:", "hullscan:secret")
    for uri in (wrong_password, "mongodb://user:secret@x@127.0.0.1:port/"):
        with pytest.raises(InputError, match="MongoDB") as refusal:
            Store(uri)
        assert "secret" not in str(refusal.value)
