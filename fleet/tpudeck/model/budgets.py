"""A run's budget."""

from msgspec import Struct

from tpudeck.model.slices import Slice


class Budget(Struct, frozen=True):
    """A budget, and how much of it has gone."""

    budget: float
    rates: dict[str, float]  # USD an hour in each of the slice's zones, as at the launch
    carried: float = 0.0  # what had been spent by `since`, on earlier runs or slices
    spent: float = 0.0  # with that
    at: float = 0.0  # when `spent` was true
    since: float = 0.0  # when `rates` began to apply; 0 stands for the launch
    owed_to: str = ""  # the lineage of a new slice whose hosts have yet to be given the cap

    def spent_on(self, slice: Slice, now: float) -> float:
        """What has gone, supposing that a ready slice has been so since it was last heard from."""
        if slice.state != "ready":
            return self.spent
        hours = max(now - max(self.at, slice.created or 0), 0) / 3600
        return self.spent + hours * self.rates.get(slice.ref.zone, 0)
