"""The worker calls only the origins that it lists, and its secrets go nowhere else."""

import json
from base64 import b64encode, urlsafe_b64encode
from html import escape
from urllib.parse import quote, quote_plus

import pytest

from tests.worker.certificates import Authority
from tests.worker.mirror import CENTS
from tests.worker.mocks import Mock, Prices, Reply

TOKEN, KEY, PASSWORD = "tok/Zq81+xWv&4Lm=", 'key Hn3"Rb7/Tc', "pw-Jd62Ys90"
# No echo of a secret should leave one of these behind.
TRACES = ["Zq81", "Rb7", "Jd62"]


@pytest.fixture
def secrets(mirror):
    """The settings of a worker that has secrets for one origin."""

    def secrets(mock):
        (mirror.directory / "token").write_text(f"{TOKEN}\n")
        config = f"""
            [origins."{mock.origin}"]
            headers.Authorization = {{ prefix = "Bearer ", file = "token" }}
            headers.Proxy-Authorization = {{ secret = "Basic {b64encode(f"user:{PASSWORD}".encode()).decode()}" }}
            headers.Accept = "application/vnd.acme+json"
            query.api_key = {{ env = "KEY" }}"""
        return {"config": config, "KEY": KEY, "RUST_LOG": "trace"}

    return secrets


def everything(mirror):
    """All that the database holds, and all that the server and the workers have logged."""
    dump = mirror.db.cluster.tool("pg_dump", "--data-only", mirror.db.name)
    tables = mirror.db.column("select oid::regclass::text from pg_class where relkind = 'r' and oid >= 16384")
    rows = [row for table in tables for row in mirror.db.column(f"select t::text from {table} t")]
    return "\n".join([dump, *rows, mirror.db.cluster.log(), *(worker.log for worker in mirror.workers)])


def test_secrets_go_to_their_own_origin_alone(mirror, secrets):
    ours, other = mirror.prices(), mirror.prices(name="globex")
    mirror.once(**secrets(ours))
    assert mirror.cents() == ours.cents and mirror.cents("globex") == other.cents
    for request in ours.requests:
        assert request.headers["Authorization"] == f"Bearer {TOKEN}" and request.query == {"api_key": KEY}
        assert request.headers.get_all("Accept") == ["application/vnd.acme+json"]
    assert not any(trace in f"{request.target} {request.headers}" for request in other.requests for trace in TRACES)


SPELLINGS = {
    "as it is": str,
    "percent-encoded": lambda text: quote(text, safe=""),
    "as a form": lambda text: quote_plus(text, safe="/"),
    "encoded twice": lambda text: quote(quote(text, safe="")),
    "in JSON": lambda text: json.dumps(text).replace("/", "\\/").replace("+", "\\u002B"),
    "in JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "in HTML": lambda text: escape(text).replace("/", "&#x2F;"),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_an_echoed_secret_reaches_neither_the_database_nor_a_log(mirror, secrets, spell):
    prices, echo = mirror.prices(mock=Prices(7)), " and ".join(map(spell, [TOKEN, KEY, PASSWORD]))
    prices.next_faults += [
        Reply(401, f"bad credentials: {echo}"),
        Reply(200, f"<html>{echo}".encode("utf-16")),
        Reply(200, "\0".join(echo)),
        Reply(200, {"price": {"amount": echo}}),
        Reply(200, {"price": {"amount": 1}}, {"ETag": echo, "Set-Cookie": echo, "X-RateLimit-Key": echo}),
        Reply(302, headers={"Location": f"/offers/sku-1?from={echo.replace(' and ', '&x=')}"}),
        Reply(None, f"HTTP/1.1 {echo}\r\n\r\n"),
    ]
    mirror.once("--verbose", **secrets(prices))
    stored = everything(mirror)
    assert not prices.next_faults and "REDACTED" in stored
    assert [line for line in stored.splitlines() if any(trace in line for trace in TRACES)] == []


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_inside_base64_is_masked(mirror, secrets, before):
    prices, cursor = mirror.prices(), urlsafe_b64encode(f"{before}key={TOKEN}&page=2".encode()).decode()
    prices.fault = Reply(200, cursor)
    mirror.once(**secrets(prices))
    assert "REDACTED" in everything(mirror) and cursor[10:24] not in everything(mirror)


def test_a_page_link_that_repeats_a_secret_parameter_still_leads_on(mirror, secrets):
    prices = mirror.prices("listing")
    mirror.call(
        "set_endpoint", "offer", "acme", f"{prices.origin}/catalogue?q=a%2Cb+c", rows="$.data[*]", columns=CENTS
    )
    prices.next_faults.append(
        lambda request: Reply(200, {"data": []}, {"Link": f'<{request.target}&page=2>; rel="next"'})
    )
    mirror.once("--verbose", **secrets(prices))
    assert mirror.cents() == prices.cents
    assert prices.requests[1].target == f"/catalogue?q=a%2Cb+c&page=2&api_key={quote_plus(KEY)}"
    assert not any(trace in everything(mirror) for trace in TRACES)


def test_an_endpoint_at_an_unlisted_origin_is_left_for_another_worker(mirror):
    ours, other = mirror.prices(), mirror.prices(name="globex")
    allowance = mirror.allowances.pop(other)
    assert f"globex: this worker will not call {other.origin}" in mirror.once()
    assert mirror.cents() == ours.cents and other.requests == [] and mirror.problems() == []

    mirror.allowances[other] = allowance
    mirror.once()
    assert mirror.cents("globex") == other.cents


@pytest.mark.parametrize("form", ["http://{host}/next", "//{host}/next", "http://{ours}@{host}/next", "/\\{host}/next"])
@pytest.mark.parametrize("listed", [False, True])
def test_no_redirect_or_page_link_leads_to_another_origin(mirror, form, listed):
    prices, other = mirror.prices("listing"), mirror.mock(Mock())
    elsewhere = form.format(host=other.origin.removeprefix("http://"), ours=prices.origin.removeprefix("http://"))
    for reply in (
        Reply(302, headers={"Location": elsewhere}),
        Reply(200, {"data": []}, {"Link": f"<{elsewhere}>; rel=next"}),
    ):
        prices.next_faults.append(reply)
        mirror.refresh("sku-1")
        mirror.once(*[f"--allow={other.origin}"] * listed)
        assert not prices.next_faults and other.requests == []


def test_a_proxy_is_used_only_if_the_configuration_names_it(mirror):
    prices, proxy = mirror.prices(), mirror.mock(Prices())
    mirror.once(http_proxy=proxy.origin, ALL_PROXY=proxy.origin)
    assert len(prices.requests) == 5 and proxy.requests == []

    mirror.refresh("sku-1")
    mirror.once(config=f'origins."{prices.origin}".proxy = {{ env = "http_proxy" }}', http_proxy=proxy.origin)
    assert [request.target for request in proxy.requests] == [f"{prices.origin}/offers/sku-1"]


def test_a_source_under_a_private_authority(mirror):
    authority, stranger = Authority(mirror.directory, "ours"), Authority(mirror.directory, "stranger")
    prices = mirror.prices(mock=Prices(1, authority.server()))
    misnamed = mirror.prices(mock=Prices(1, authority.server("DNS:other.example")), name="globex")

    def trusting(authority):
        mirror.refresh("sku-0")
        mirror.refresh("sku-0", source="globex")
        return "".join(f'origins."{mock.origin}".ca_file = "{authority.name}.crt"\n' for mock in (prices, misnamed))

    assert "certificate verify failed" in mirror.once()
    assert "certificate verify failed" in mirror.once(config=trusting(stranger))
    assert prices.requests == []
    assert "mismatch" in mirror.once(config=trusting(authority))
    assert mirror.cents() == prices.cents and misnamed.requests == []
