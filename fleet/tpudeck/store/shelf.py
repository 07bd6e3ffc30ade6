"""The run records in one place, a folder or a bucket. Every call blocks."""

import time
from collections.abc import Callable

import msgspec

from tpudeck.errors import CloudError, InvalidInput, NotFound
from tpudeck.model.runs import RunRecord
from tpudeck.store.blobs import Blobs

FORMAT = 1
_AFTER_FAILURE = 20.0

Change = Callable[[RunRecord], RunRecord]


class _Envelope(msgspec.Struct):
    format: int
    run: msgspec.Raw


class Shelf:
    def __init__(self, blobs: Callable[[], Blobs], fresh_for: float) -> None:
        """`fresh_for` is how long a listing is believed, since a bucket bills for each."""
        self._open, self._fresh_for = blobs, fresh_for
        self._blobs: Blobs | None = None
        self._records: dict[str, tuple[int, RunRecord]] = {}
        self._listed_until = 0.0
        self.problems: tuple[str, ...] = ()
        self.is_gone = False  # its bucket has been deleted

    @property
    def blobs(self) -> Blobs:
        self._blobs = self._blobs or self._open()
        return self._blobs

    def known(self, run_id: str) -> RunRecord | None:
        return self._records.get(run_id, (0, None))[1]

    def all(self) -> list[RunRecord]:
        """If the bucket fails, the records as last read."""
        if time.monotonic() >= self._listed_until:
            try:
                self._refresh()
                self._listed_until = time.monotonic() + self._fresh_for
            except (CloudError, InvalidInput) as error:
                self.problems, self.is_gone = (str(error),), isinstance(error, InvalidInput)
                self._listed_until = time.monotonic() + _AFTER_FAILURE
        return [record for _, record in list(self._records.values())]

    def get(self, run_id: str, fresh: bool) -> RunRecord:
        if fresh or not self._fresh_for:
            return self._read(run_id)[1]
        self.all()
        return self._records[run_id][1]

    def add(self, record: RunRecord) -> None:
        self._write(record, 0)

    def update(self, run_id: str, change: Change) -> RunRecord:
        """Apply a change to the record as it stands, with no other writer in between."""
        while True:
            generation, before = self._read(run_id, keep_notes=False)
            if (after := change(before)) == before or self._write(after, generation):
                return after

    def annotate(self, run_id: str, change: Change) -> RunRecord:
        """Change our own copy alone, until the stored record next changes."""
        generation, record = self._records[run_id]
        self._records[run_id] = generation, (record := change(record))
        return record

    def _refresh(self) -> None:
        problems = []
        for name, generation in self.blobs.listing("runs/").items():
            run_id = name.removeprefix("runs/").removesuffix(".json")
            if self._records.get(run_id, (0,))[0] != generation:
                try:
                    self._read(run_id)
                except NotFound as error:
                    problems.append(str(error))
        self.problems = tuple(problems)

    def _read(self, run_id: str, keep_notes: bool = True) -> tuple[int, RunRecord]:
        name = f"runs/{run_id}.json"
        where = self.blobs.describe(name)
        try:
            if (stored := self.blobs.read(name)) is None:
                self._records.pop(run_id, None)
                raise NotFound(f"The run record {where} is gone. Launch the run again.")
            data, generation = stored
            if keep_notes and (known := self._records.get(run_id)) and known[0] == generation:
                return known
            envelope = msgspec.json.decode(data, type=_Envelope)
            if envelope.format > FORMAT:
                raise NotFound(f"{where} was written by a newer tpudeck. Upgrade this one.")
            record = msgspec.json.decode(envelope.run, type=RunRecord)
        except (OSError, msgspec.DecodeError) as error:
            self._records.pop(run_id, None)
            raise NotFound(
                f"Cannot read the run record {where}: {error}. Remove it, and launch the run again."
            ) from error
        self._records[run_id] = generation, record
        return generation, record

    def _write(self, record: RunRecord, generation: int) -> bool:
        data = msgspec.json.format(msgspec.json.encode({"format": FORMAT, "run": record}))
        if written := self.blobs.write(f"runs/{record.id}.json", data, generation):
            self._records[record.id] = written, record
        return bool(written)
