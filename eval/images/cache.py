"""A cache of small records by content key. It may be shared by processes, and is never needed for a result."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from mirrorlab.common.errors import log
from mirrorlab.common.files import cache_dir, key_of

FORMAT = 1


class Store(AbstractContextManager["Store"]):
    """The records made by one function, which `maker` describes. With None, nothing is kept."""

    def __init__(self, maker: object | None) -> None:
        self._database: sqlite3.Connection | None = None
        self._name = f"{key_of(FORMAT, maker)}.sqlite"
        if maker is None:
            return
        try:
            path = cache_dir("picture-scores") / self._name
            self._name = str(path)
            self._database = sqlite3.connect(path, timeout=30)
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, value BLOB)")
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def find(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        if self._database is None:
            return {}
        query = "SELECT key, value FROM records WHERE key = ?"
        try:
            return dict(row for key in keys for row in self._database.execute(query, (key,)))
        except sqlite3.Error as error:
            self._give_up(error)
            return {}

    def keep(self, records: Mapping[bytes, bytes]) -> None:
        if self._database is None or not records:
            return
        try:
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO records VALUES (?, ?)", records.items())
        except sqlite3.Error as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        log.warning("Going on without the cache %s (%s). It is safe to delete.", self._name, error)
        self.close()
