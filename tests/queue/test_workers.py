"""Workers, a planner and a tracker all at once."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

OFF_THE_AGENDA = """
    select key from freshness.queue_item i where not exists (
        select from freshness.queue_agenda a where a.due_at = i.due_at and i.item_id = any (a.others || a.item_id))
"""


def test_no_item_is_lost_and_nothing_deadlocks(queue):
    queue.source(1000, requests_per_day=6000, group_pattern="^k(.)", breaker_min_calls=10**6)
    queue.track(200)
    clock, tickets = itertools.count(0, 120), []

    def work(own, draws):
        for _ in range(150):
            claimed = own.claim(at := next(clock), 20, lease="10 minutes")
            tickets.extend(row.ticket for row in claimed)
            answers = [
                {"ticket": row.ticket, "status": draws.choice([200] * 8 + [404, 500]), "changed": draws.random() < 0.5}
                for row in claimed
                if draws.random() < 0.95
            ]
            with own.db.connection.transaction(force_rollback=draws.random() < 0.1):
                own.call("complete_many", json.dumps(answers), at=at)

    def plan(own, draws):
        for _ in range(40):
            own.call("note_reads", "acme", [f"k{draws.randrange(200)}"] * 9, "price", at=next(clock))
            own.replan(next(clock))

    def track(own, draws):
        for _ in range(60):
            keys = [f"k{draws.randrange(200)}" for _ in range(10)]
            own.db.run("select freshness.untrack('acme', %s, 'price')", keys[:5])
            own.track(keys, weight=draws.randrange(1, 3), at=next(clock))

    jobs = [work, work, work, work, plan, plan, track]
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, type(queue)(queue.db.connect()), random.Random(n)) for n, job in enumerate(jobs)]
    for job in running:
        job.result()
    assert len(tickets) == len(set(tickets)) > 1000
    assert queue.db.column(OFF_THE_AGENDA) == []
    assert len(queue.claim(10**7)) == queue.status("items") == 200
