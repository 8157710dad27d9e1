"""Calls at stated times, about a source named acme."""

from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 5, tzinfo=UTC)  # a Monday


class Timed:
    """Times are seconds after START."""

    def __init__(self, db):
        self.db = db

    @staticmethod
    def time(seconds):
        return START + timedelta(seconds=seconds)

    def call(self, function, *arguments, at=0, **named):
        named["at"] = self.time(at)
        marks = ["%s"] * len(arguments) + [f"{name} => %s" for name in named]
        return self.db.rows(f"select * from freshness.{function}({', '.join(marks)})", *arguments, *named.values())

    def item(self, column, key="k0"):
        return self.plain(self.db.value(f"select {column} from freshness.queue where key = %s", key))

    def status(self, column):
        return self.plain(self.db.value(f"select {column} from freshness.sources where source = 'acme'"))

    @staticmethod
    def plain(value):
        return (value - START).total_seconds() if isinstance(value, datetime) else value
