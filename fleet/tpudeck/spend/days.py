"""Days and months, in the user's time zone. The ledger's times are whole milliseconds."""

import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from tpudeck import clock
from tpudeck.model.spend import Period

HOUR = 3_600_000
DAY = 24 * HOUR
FOREVER = 2**62
_QUARTER = HOUR // 4  # every zone's midnight falls on one

Span = tuple[int, int]  # from, and up to


def now() -> int:
    return ms(clock.now())


def ms(seconds: float) -> int:
    return round(seconds * 1000)


class Calendar:
    def __init__(self, time_zone: str | None) -> None:
        self._zone = ZoneInfo(time_zone) if time_zone else None
        self._days: dict[int, tuple[date, int, int]] = {}
        self.name = time_zone or f"{time.tzname} {time.timezone}"

    def day(self, at: int) -> tuple[date, int, int]:
        """The day at that time, with its start and its end."""
        if (found := self._days.get(at // _QUARTER)) is None:
            day = datetime.fromtimestamp(at // 1000, self._zone).date()
            end = max(self.midnight(day + timedelta(days=1)), (at // _QUARTER + 1) * _QUARTER)
            found = self._days[at // _QUARTER] = day, self.midnight(day), end
        return found

    def minute(self, at: int) -> str:
        return f"{datetime.fromtimestamp(at // 1000, self._zone):%Y-%m-%dT%H:%M}"

    def midnight(self, day: date) -> int:
        return ms(datetime(day.year, day.month, day.day, tzinfo=self._zone).timestamp())

    def span(self, period: Period, at: int) -> Span:
        today, start, end = self.day(at)
        first = today.replace(day=1)
        match period:
            case "today":
                return start, end
            case "month":
                following = (first + timedelta(days=31)).replace(day=1)
                return self.midnight(first), self.midnight(following)
            case "last-month":
                previous = (first - timedelta(days=1)).replace(day=1)
                return self.midnight(previous), self.midnight(first)
            case "all":
                return 0, FOREVER
