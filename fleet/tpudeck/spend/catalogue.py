"""Fetch the catalogue into the database. It has no filter, and takes many seconds to parse."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from tpudeck.cloud.skus import Rates, rates_from
from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import CloudError
from tpudeck.store.database import Database
from tpudeck.store.files import FileLock

FRESH_SECONDS = 24 * 3600
_RETRY_SECONDS = 600


class Freshness(NamedTuple):
    fetched: float = 0.0
    failed: float = 0.0
    failure: str | None = None

    @property
    def stale(self) -> bool:
        return abs(time.time() - self.fetched) >= FRESH_SECONDS

    @property
    def due(self) -> bool:
        """Whether to fetch unasked, which gives a failure time to pass."""
        return self.stale and abs(time.time() - self.failed) >= _RETRY_SECONDS


def freshness(db: sqlite3.Connection) -> Freshness:
    success = db.execute("SELECT fetched FROM prices").fetchone() or (0.0,)
    failure = db.execute("SELECT time, why FROM price_failure").fetchone() or ()
    return Freshness(*success, *failure)


def rates(db: sqlite3.Connection) -> Rates:
    return msgspec.json.decode(db.execute("SELECT rates FROM prices").fetchone()[0], type=Rates)


async def fetch(database: Database, home: Path) -> None:
    """One process fetches at a time, and those that waited for it take its outcome."""
    before, lock = await database.read(freshness), _lock(home)
    while not lock.acquire():
        await asyncio.sleep(0.1)
    try:
        if before.stale and before == await database.read(freshness):
            new = msgspec.json.encode(await in_thread(_download))
            await database.query("REPLACE INTO prices VALUES (1, ?, ?)", time.time(), new)
            await database.query("DELETE FROM price_failure")
    except CloudError as error:
        await database.query("REPLACE INTO price_failure VALUES (1, ?, ?)", time.time(), str(error))
    finally:
        lock.release()


def fetch_apart(home: Path) -> "subprocess.Popen[bytes]":
    child = subprocess.Popen(
        # -P: a folder called tpudeck where the user stands must not be imported instead.
        [sys.executable, "-P", "-m", "tpudeck.spend", home],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=child.wait, daemon=True).start()
    return child


async def fetched(home: Path, child: "subprocess.Popen[bytes] | None") -> None:
    """Wait for our child, which ends with us, or else for whoever is fetching."""
    try:
        while child.returncode is None if child else is_being_fetched(home):
            await asyncio.sleep(0.1)
    finally:
        if child:
            child.kill()


def is_being_fetched(home: Path) -> bool:
    return _lock(home).is_held()


def _lock(home: Path) -> FileLock:
    return FileLock(home / "store" / "locks" / "prices")


def _download() -> Rates:
    try:
        with LOADING:
            from tpudeck.cloud import billing
    except ImportError:
        raise CloudError("Could not read prices. Run `pip install google-cloud-billing`.") from None
    if not (found := rates_from(billing.hourly_skus())):
        raise CloudError("The catalogue has no price that tpudeck recognises. Upgrade tpudeck.")
    return found
