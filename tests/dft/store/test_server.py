import fcntl
import os
import socket
import stat
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from dft.core.errors import InputError
from dft.store import Store, host_claim, server
from dft.store.repository import Repository
from dft.store.server import run_local_server

HOLDER = """
import sys, pathlib
from dft.store.server import run_local_server
with run_local_server(pathlib.Path(sys.argv[1])) as uri:
    print(uri, flush=True)
    input()
"""


def server_processes(directory):
    """The supervisor and its mongod."""
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(directory)]


def test_it_is_private_and_returns_at_the_same_address(tmp_path):
    directory = tmp_path / "a folder with spaces" / ("long" * 40)
    with run_local_server(directory) as uri, Store(uri) as store:
        Repository(store.db.notes).upsert_documents([{"_id": 1}])
        address = urlsplit(uri)
        processes = server_processes(directory)
        listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", address.port)]
        assert not any(address.password in " ".join(process.cmdline()) for process in processes)
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert stat.S_IMODE((directory / "server.json").stat().st_mode) == 0o600
        with MongoClient("127.0.0.1", address.port) as without_password:
            with pytest.raises(OperationFailure, match="requires authentication"):
                without_password.hullscan.notes.find_one()
            with pytest.raises(OperationFailure, match="requires authentication"):
                without_password.hullscan.notes.insert_one({})
    assert not [process for process in server_processes(directory) if process.name() == "mongod"]
    with run_local_server(directory) as again, Store(again) as store:
        assert (again, store.db.notes.count_documents({})) == (uri, 1)


def test_it_lives_as_long_as_any_user_and_ends_when_the_last_is_killed(tmp_path, wait_until):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with run_local_server(tmp_path) as uri:
        user_process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        joined = user_process.stdout.readline().strip()
    with user_process:
        try:
            assert joined == uri
            with Store(uri) as store:
                Repository(store.db.notes).upsert_documents([{"_id": 1}])
        finally:
            user_process.kill()
    wait_until(lambda: not server_processes(tmp_path))


def test_a_killed_server_comes_back_under_its_users(tmp_path):
    with run_local_server(tmp_path) as uri, Store(uri) as store:
        Repository(store.db.notes).upsert_documents([{"_id": 1}])
        (mongod,) = (process for process in server_processes(tmp_path) if process.name() == "mongod")
        mongod.kill()
        Repository(store.db.notes).upsert_documents([{"_id": 2}])
        assert store.db.notes.count_documents({}) == 2


@pytest.fixture
def become_other_host(monkeypatch):
    """From the call on, this process has another host name, and locks that the first host does not see."""

    def become():
        monkeypatch.setattr(socket, "gethostname", lambda: "other-host")
        for name in ("_ENTRY_LOCK", "_USERS_LOCK", "_SERVER_LOCK"):
            monkeypatch.setattr(server, name, f"other{name}")

    return become


def test_a_second_host_starts_no_server_until_the_first_has_stopped(tmp_path, become_other_host):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1, text=True) as holder:
        with MongoClient(holder.stdout.readline().strip()) as client:
            client.get_database().notes.insert_one({"_id": 1})
        first_host, processes = socket.gethostname(), server_processes(tmp_path)
        become_other_host()
        with pytest.raises(InputError, match=f"running on {first_host}.*srun"), run_local_server(tmp_path):
            pass
        assert server_processes(tmp_path) == processes
        holder.communicate("\n")
    with run_local_server(tmp_path) as uri, MongoClient(uri) as client:
        assert client.get_database().notes.count_documents({}) == 1


def test_a_silent_host_is_replaced_and_its_server_ends_if_it_returns(
    tmp_path, become_other_host, monkeypatch, wait_until, have_exited
):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1, text=True) as holder:
        holder.stdout.readline()
        processes = server_processes(tmp_path)
        for process in processes:
            process.suspend()
        become_other_host()
        monkeypatch.setattr(host_claim, "SILENT_SECONDS", 0.5)
        assert host_claim.claim_directory(tmp_path).read_text() == "other-host"
        for process in reversed(processes):
            process.resume()
        wait_until(lambda: have_exited(*(process.pid for process in processes)))
        holder.communicate("\n")


def test_shared_locks_are_taken_on_readable_files_as_nfs_requires(tmp_path, monkeypatch):
    modes, flock = set(), fcntl.flock

    def record_mode(file, operation):
        if operation == fcntl.LOCK_SH:
            modes.add(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE)
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", record_mode)
    with run_local_server(tmp_path):
        assert modes == {os.O_RDWR}
