"""The database of a campaign."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pymongo
from bson.errors import InvalidBSON
from pymongo import IndexModel, MongoClient, WriteConcern, monitoring
from pymongo.database import Database
from pymongo.errors import PyMongoError

from dft.core.errors import InputError
from dft.core.files import write_private
from dft.core.progress import console
from dft.store.calculations import CalculationRepository
from dft.store.campaigns import CampaignRepository, CandidateRepository, LeaseRepository, RoundRepository
from dft.store.competitors import CheckRepository, CompetitorRepository
from dft.store.diagnosis import describe_database_error, diagnose_server
from dft.store.documents import HullDocument, ModelDocument
from dft.store.entries import EntryRepository
from dft.store.launchpad import LaunchPadRepository
from dft.store.repository import OUTAGE_SECONDS, Repository
from dft.store.results import ResultRepository
from dft.store.schema import DATABASE, INDEXES, SCHEMA_VERSION
from dft.store.server import ADDRESS_FILE, find_mongod, run_local_server

URI_VARIABLE = "HULLSCAN_MONGODB_URI"
CONNECT_TIMEOUT_SECONDS = 15
DatabaseError = PyMongoError


class _OutageListener(monitoring.ServerListener):
    """Reports a lost connection, since operations wait for the server without output."""

    def __init__(self, handle_outage: Callable[[], None]) -> None:
        self._handle_outage = handle_outage

    def description_changed(self, event: monitoring.ServerDescriptionChangedEvent) -> None:
        if event.previous_description.is_writable and event.new_description.error:
            self._handle_outage()

    def opened(self, event: monitoring.ServerOpeningEvent) -> None:
        pass

    def closed(self, event: monitoring.ServerClosedEvent) -> None:
        pass


class Repositories:
    """A repository for each collection of `db`, the plain pymongo database. Writes are journalled."""

    def __init__(self, database: Database[Any]) -> None:
        concern = WriteConcern(**database.write_concern.document | {"j": True})
        self.db = db = database.with_options(write_concern=concern)
        self.campaigns, self.rounds = CampaignRepository(db.campaigns), RoundRepository(db.rounds)
        self.candidates, self.results = CandidateRepository(db.candidates), ResultRepository(db.results)
        self.calculations, self.entries = CalculationRepository(db.calculations), EntryRepository(db.entries)
        self.hulls, self.models = Repository[HullDocument](db.hulls), Repository[ModelDocument](db.models)
        self.competitors, self.checks = CompetitorRepository(db.competitors), CheckRepository(db.checks)
        self.leases, self.launchpad = LeaseRepository(db.leases), LaunchPadRepository(db)


class Store(Repositories):
    """A connection to hullscan's database at `uri`, and a context manager that closes it.

    Args:
        uri: The server's address and credentials.
        server_directory: The files of a private server. If its disk fills or they are damaged, operations
            then fail immediately instead of waiting for the server, and `failure` gives the cause.

    Raises:
        InputError: The URI is malformed, the server does not answer, or its data has another format version.
    """

    def __init__(self, uri: str, server_directory: Path | None = None) -> None:
        self.uri, self._server_directory = uri, server_directory
        self.failure: str | None = None
        try:
            self.client: MongoClient[dict[str, Any]] = MongoClient(
                uri,
                serverSelectionTimeoutMS=1000 * OUTAGE_SECONDS,
                tz_aware=True,
                event_listeners=[_OutageListener(self._handle_outage)],
            )
        except (PyMongoError, ValueError) as error:
            # The library's message may quote the URI, and so the password.
            raise InputError(
                "the MongoDB URI is not of the form mongodb://user:password@host:port/database "
                f"with special characters percent-encoded ({type(error).__name__})"
            ) from None
        try:
            super().__init__(self.client.get_default_database(DATABASE))
            with pymongo.timeout(CONNECT_TIMEOUT_SECONDS):
                stamp = self.db.meta.find_one({"_id": "schema"})
            self._prepare_schema(stamp or {})
        except PyMongoError as error:
            self.client.close()
            raise InputError(self.failure or _explain_error(error, server_directory)) from None

    def _handle_outage(self) -> None:
        if self._server_directory:
            self.failure = diagnose_server(self._server_directory, find_mongod())
        if self.failure:  # on another thread, because closing waits for the one that runs this listener
            threading.Thread(target=self.client.close, daemon=True).start()
        else:
            console.print(
                f"The database does not answer; waiting up to {OUTAGE_SECONDS // 60} minutes for it."
            )

    def _prepare_schema(self, stamp: Mapping[str, Any]) -> None:
        if stamp.get("schema", SCHEMA_VERSION) != SCHEMA_VERSION:
            self.client.close()
            raise InputError(
                f"the database {self.db.name} has schema version {stamp['schema']}, "
                f"and this hullscan reads version {SCHEMA_VERSION}"
            )
        indexes = hashlib.sha256(repr(INDEXES).encode()).hexdigest()
        if stamp.get("indexes") != indexes:
            for collection, keys in INDEXES.items():
                self.db[collection].create_indexes([IndexModel(key) for key in keys])
            Repository[dict[str, str]](self.db.meta).upsert_documents([{"_id": "schema", "indexes": indexes}])

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()


@contextmanager
def open_store(folder: Path | str, uri: str | None = None, *, create: bool = True) -> Iterator[Store]:
    """Open a campaign's database for the length of a `with` block.

    Args:
        folder: The campaign's directory.
        uri: A MongoDB server. By default `HULLSCAN_MONGODB_URI`, else the server that the directory last
            used, else a private one with its files in the directory.
        create: Whether to create a private database if there is none.

    Raises:
        InputError: There is no campaign and `create` is false, or the server cannot be used. A
            database error inside the block is also raised as one, with its cause and remedy.
    """
    directory = Path(folder)
    server_directory = directory / "mongodb"
    uri_file = server_directory / "uri"
    explicit_uri = uri or os.environ.get(URI_VARIABLE)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, not a campaign's directory")
    if not (uri or create or has_database(directory)):
        raise InputError(
            f"{directory} holds no campaign: name its directory with --dir, or set {URI_VARIABLE}"
        )
    uri = explicit_uri or (uri_file.read_text() if uri_file.exists() else None)
    private_directory = None if uri else server_directory
    with ExitStack() as stack:
        store = None
        try:
            try:
                uri = uri or stack.enter_context(run_local_server(server_directory))
                store = stack.enter_context(Store(uri, private_directory))
                # A directory with a private database keeps it: one stray variable must not hide its results.
                if explicit_uri and create and not (server_directory / ADDRESS_FILE).exists():
                    write_private(uri_file, explicit_uri)
            except OSError as error:
                raise InputError(f"{error.filename or directory}: {error.strerror}") from error
            yield store
        except (PyMongoError, InvalidBSON) as error:
            raise InputError((store and store.failure) or _explain_error(error, private_directory)) from None


def has_database(directory: Path) -> bool:
    """Return whether `open_store` finds a database for `directory` without creating one."""
    files = (directory / "mongodb" / name for name in ("uri", ADDRESS_FILE, "data"))
    return bool(os.environ.get(URI_VARIABLE)) or any(file.exists() for file in files)


def _explain_error(error: Exception, server_directory: Path | None) -> str:
    diagnosis = server_directory and diagnose_server(server_directory, find_mongod(), error)
    return diagnosis or describe_database_error(error)
