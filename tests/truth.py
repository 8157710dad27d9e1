"""A source whose whole history is known, to hold the table `offer` against."""

from bisect import bisect_right

KEYS = [f"k{number}" for number in range(8)]
CLASSES = {"price": "cents", "availability": "units"}


class Source:
    """Each key's states, oldest first. A key that is gone has only a version."""

    def __init__(self, rng):
        self.rng, self.version = rng, 0
        self.history = {key: [(-86_400, {"sku": key, "source_version": 0})] for key in KEYS}
        for key in KEYS:
            self.change(key, -7_200, may_delete=False)

    def change(self, key, at, may_delete):
        self.version += 1
        state = {"sku": key, "source_version": self.version}
        if not may_delete or self.rng.random() < 0.85:
            # Values often come back, so an ETag does too.
            state |= {"cents": self.rng.randrange(3), "units": self.rng.randrange(3)}
        self.history[key].append((at, state))
        return state

    def since(self, key, at):
        history = self.history[key]
        return [state for _, state in history[bisect_right(history, at, key=lambda entry: entry[0]) - 1 :]]

    def live(self, keys, at):
        return [state for key in keys if "cents" in (state := self.since(key, at)[0])]


def check_ages(timed, source, now):
    """Whatever a row's age says, its value was the source's at some instant since."""
    for field_class, column in CLASSES.items():
        ages = f"""select sku, {column}, as_of from offer o, freshness.assess_row(o, %s, 'listing', at => %s)
                   where not tombstoned and as_of is not null and reason is distinct from 'disputed'"""
        for key, value, as_of in timed.db.rows(ages, field_class, timed.time(now)):
            held = [state.get(column) for state in source.since(key, timed.plain(as_of))]
            assert value in held, (now, key, column, timed.plain(as_of), source.history[key])
