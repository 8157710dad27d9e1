"""Endpoints behind a network that delays, loses, repeats and caches its answers."""

import json
import random
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.truth import CLASSES, KEYS, Source, check_ages

PAGE = 3
SHAPES = {
    "one key": {"url": "https://acme.test/o?skus={sku}"},
    "batch": {"url": "https://acme.test/o?skus={sku}", "batch": 3},
    "listing": {"url": "https://acme.test/o?all", "max_change": 1.0},
    "pages": {"url": "https://acme.test/o?page=0", "max_change": 1.0},
}
VERSION = ", source_version bigint not null default 0"
GUARDS = {
    "polled": ("version => 'observed_at'", ""),
    "versioned": ("absent => 'error'", VERSION),
    "dated": ("absent => 'error'", VERSION + ", source_as_of timestamptz"),
    "by class": ("version => 'observed_at', absent => 'keep'", ", class_versions jsonb"),
    "versioned by class": ("absent => 'keep'", VERSION + ", class_versions jsonb"),
}


def answer(source, request, at, is_versioned):
    query, headers = parse_qs(urlsplit(request.url).query), {}
    keys = query["skus"][0].split(",") if "skus" in query else KEYS
    if "page" in query:
        page = int(query["page"][0])
        keys = KEYS[page * PAGE :][:PAGE]
        headers = {"Link": f'<?page={page + 1}>; rel="next"'} if keys[-1] != KEYS[-1] else {}
    hidden = [] if is_versioned else ["source_version"]
    body = json.dumps([{name: row[name] for name in row if name not in hidden} for row in source.live(keys, at)])
    if body == "[]" and "skus" in query and len(keys) == 1:
        return 404, None, {}
    headers["ETag"] = f'"{body.encode().hex()}"'
    return (304, None, headers) if request.headers.get("If-None-Match") == headers["ETag"] else (200, body, headers)


def travel(rng, source, request, now, is_versioned):
    """When an answer arrives, and what it is. One may come twice, or never."""
    luck = rng.random()
    if luck < 0.15:
        status = rng.choice([None, 202, 204, 206, 400, 403, 429, 500, 200])
        return [(now + 1, request, status, "<html>", {})]
    age = rng.choice([90, 900]) if luck < 0.4 else 0
    status, body, headers = answer(source, request, now - age, is_versioned)
    delays = rng.choice([[1], [1], [1], [45], [200], [1, 300], []])
    return [(now + delay, request, status, body, headers | {"Age": age}) for delay in delays]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_no_value_is_older_than_it_looks_and_the_table_ends_right(mirror, shape, guard):
    rng = random.Random(f"{shape} {guard}")
    source, is_versioned, is_split = Source(rng), "source_version" in GUARDS[guard][1], "class" in guard
    mirror.table(0, *GUARDS[guard], min_interval="30 s", max_interval="2 min")
    for classes in [[name] for name in CLASSES] if is_split else [None]:
        mirror.endpoint(**SHAPES[shape], field_classes=classes)
    in_flight, storm, served = [], 4_000, 0
    for now in range(0, storm + 2_400, 20):
        if now % 600 == 0 and now < storm + 1_800:
            mirror.refresh(now, *KEYS)
        if now < storm and rng.random() < 0.4:
            state = source.change(rng.choice(KEYS), now - 0.5, may_delete=now < storm - 1_000)
            if is_versioned and rng.random() < 0.3:
                mirror.ingest(now, look=False, **state, tombstoned="cents" not in state)
        for request in mirror.claim(now):
            calm = [(now + 1, request, *answer(source, request, now, is_versioned))]
            in_flight += travel(rng, source, request, now, is_versioned) if now < storm else calm
        for at, request, status, body, headers in sorted(in_flight, key=lambda flying: flying[0]):
            if now <= at < now + 20:
                served += bool({"updated", "confirmed"} & {*mirror.complete(request, at, status, body, **headers)})
        check_ages(mirror, source, now + 19)
    assert served > 20
    truth = [(state["sku"], state["cents"], state["units"]) for state in source.live(KEYS, now)]
    live = mirror.db.rows("select sku, cents, units from offer where not tombstoned order by sku")
    # A batch's answer does not say that a key which it lacks is gone.
    assert [row for row in live if shape != "batch" or source.live([row[0]], now)] == truth
