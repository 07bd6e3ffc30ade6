"""The closed intervals of a period, summed by slice and by day.

The sums are stored, so that a new process reads only what the ledger has gained since.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection

import msgspec

from tpudeck.model.spend import Period
from tpudeck.spend import ledger
from tpudeck.spend.days import Span
from tpudeck.spend.intervals import Interval
from tpudeck.spend.tariff import Subtotal, Tariff

Account = tuple[str, str, str, str, str, str]  # project, zone, accelerator, pricing, name, owner
Slot = tuple[str, str, int]  # project, zone, and the start of a day or an hour
_Stored = tuple[int, int, list[tuple[Account, Subtotal]], list[tuple[Slot, Subtotal]]]

_BATCH = 10_000  # rows read at a time, since other work waits for the database meanwhile
_STORE_AFTER = 500


class Sums:
    def __init__(self, tariff: Tariff, span: Span, hourly: bool) -> None:
        self.tariff, self.span, self.hourly = tariff, span, hourly
        self.accounts: defaultdict[Account, Subtotal] = defaultdict(Subtotal)
        self.slots: defaultdict[Slot, Subtotal] = defaultdict(Subtotal)

    def add(self, intervals: Iterable[Interval], times: int = 1) -> None:
        # Lengths at one price are summed first, which is much quicker than summing money.
        accounts: defaultdict[tuple[Account, Subtotal], int] = defaultdict(int)
        slots: defaultdict[tuple[Slot, Subtotal], int] = defaultdict(int)
        for interval in intervals:
            account = interval[:6]
            for start, price, length in self.tariff.pieces(interval, self.span, self.hourly):
                accounts[account, price] += length
                slots[(account[0], account[1], start), price] += length
        for (account, price), length in accounts.items():
            self.accounts[account].add(price, length * times)
        for (slot, price), length in slots.items():
            self.slots[slot].add(price, length * times)


class StoredSums(Sums):
    """The sums of a period's closed intervals. Use it on the database's thread alone."""

    def __init__(self, tariff: Tariff, period: Period, span: Span) -> None:
        super().__init__(tariff, span, hourly=period == "today")
        self._key = period, f"{span} {tariff.identity}"
        self._added = self._voided = self._unstored = 0

    def catch_up(self, db: Connection) -> bool:
        """Read a batch. Returns whether that was the last. Call it within a transaction."""
        added, voided = ledger.marks(db)
        if not self._added:
            self._open(db)
        void = ledger.voided_since(db, self._added, self._voided)
        if void is None:
            self.accounts.clear()
            self.slots.clear()
            self._added = self._before_first(db)
        self.add(void or (), -1)
        last = min(added, self._added + _BATCH)
        rows = ledger.select(
            db, "id > ? AND id <= ? AND +end > ? AND start < ?", self._added, last, *self.span
        )
        self.add(rows.values())
        self._unstored += last - self._added + voided - self._voided
        self._added, self._voided = last, voided
        return last == added

    def store(self, db: Connection) -> None:
        if self._unstored >= _STORE_AFTER:
            sums = self._added, self._voided, [*self.accounts.items()], [*self.slots.items()]
            db.execute(
                "REPLACE INTO books VALUES (?, ?, ?)", (*self._key, msgspec.json.encode(sums))
            )
            self._unstored = 0

    def _open(self, db: Connection) -> None:
        stored = db.execute("SELECT book FROM books WHERE period = ? AND identity = ?", self._key)
        for (data,) in stored.fetchall():
            with suppress(msgspec.DecodeError):  # it can be summed again
                self._added, self._voided, accounts, slots = msgspec.json.decode(data, type=_Stored)
                self.accounts.update(accounts)
                self.slots.update(slots)
                return
        self._added, self._voided = self._before_first(db), ledger.marks(db)[1]

    def _before_first(self, db: Connection) -> int:
        sql = "SELECT min(id) FROM stretches INDEXED BY stretches_by_end WHERE end > ?"
        first = db.execute(sql, self.span[:1]).fetchone()[0]
        return ledger.marks(db)[0] if first is None else int(first) - 1
