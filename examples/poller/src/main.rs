//! Keeps the table in schema.sql in step with a supplier that serves `GET {base}/{sku}` as JSON.
//!
//! Usage: poller DATABASE SOURCE BASE_URL [WORKERS [TIMEOUT_SECONDS]]. Run as many as you like: they share one
//! allowance, and one that is killed loses nothing.

use std::error::Error;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use postgres::{Client, NoTls, Row};
use ureq::Agent;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: poller DATABASE SOURCE BASE_URL [WORKERS [TIMEOUT_SECONDS]]";
/// One item at a time: its token is for now, and would be spent late behind a request that hangs.
const CLAIM: &str = "select * from freshness.claim($1, 1, make_interval(secs => $2))";
const COMPLETE: &str = "select freshness.complete($1, $2, content_hash => freshness.content_hash($3::text::jsonb,
    '{request_id}'), etag => $4, last_modified => $5, retry_after => $6)";
const STORE: &str = "select freshness.ingest('offer', jsonb_build_object('sku', $1::text, 'observed_at', $2::timestamptz,
    'price_cents', body -> 'price_cents', 'available_units', body -> 'available_units')) from cast($3::text as jsonb) body";
const REMOVE: &str = "select freshness.ingest('offer',
    jsonb_build_object('sku', $1::text, 'observed_at', $2::timestamptz, 'tombstoned', true))";
const CONFIRM: &str =
    "select freshness.confirm('offer', jsonb_build_object('sku', sku, 'observed_at', observed_at), $2)
    from offer where sku = $1";

/// What came back. The default is no answer.
#[derive(Default)]
struct Answer {
    status: Option<i32>,
    body: Option<String>,
    etag: Option<String>,
    last_modified: Option<String>,
    retry_after: Option<String>,
}

/// Makes the request that a claimed row asks for.
fn fetch(http: &Agent, base: &str, item: &Row) -> Result<Answer> {
    let mut request = http.get(format!("{base}/{}", utf8_percent_encode(item.get("key"), NON_ALPHANUMERIC)));
    for (header, column) in [("If-None-Match", "etag"), ("If-Modified-Since", "last_modified")] {
        if let Some(validator) = item.get::<_, Option<&str>>(column) {
            request = request.header(header, validator);
        }
    }
    let mut response = request.call()?;
    let body = (response.status() == 200).then(|| response.body_mut().read_to_string()).transpose()?;
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let (etag, last_modified, retry_after) = (header("ETag"), header("Last-Modified"), header("Retry-After"));
    Ok(Answer { status: Some(response.status().as_u16().into()), body, etag, last_modified, retry_after })
}

/// Tells the queue and the table in one transaction, so that a stored validator always matches the stored row.
fn record(db: &mut Client, item: &Row, asked_at: SystemTime, answer: &Answer) -> Result<()> {
    let (ticket, sku): (i64, &str) = (item.get("ticket"), item.get("key"));
    let Answer { status, body, etag, last_modified, retry_after } = answer;
    let mut transaction = db.transaction()?;
    let in_time: bool =
        transaction.query_one(COMPLETE, &[&ticket, status, body, etag, last_modified, retry_after])?.get(0);
    match status.filter(|_| in_time) {
        Some(200) => transaction.execute(STORE, &[&sku, &asked_at, body])?,
        Some(304) => transaction.execute(CONFIRM, &[&sku, &asked_at])?,
        Some(404 | 410) => transaction.execute(REMOVE, &[&sku, &asked_at])?,
        _ => 0,
    };
    Ok(transaction.commit()?)
}

/// Claims, fetches and records, until the database fails.
fn work(database: &str, source: &str, base: &str, timeout: Duration) -> Result<()> {
    let mut db = Client::connect(database, NoTls)?;
    // A redirect that was followed would be a request that no token paid for.
    let config = Agent::config_builder().timeout_global(Some(timeout)).http_status_as_error(false).max_redirects(0);
    let http: Agent = config.build().into();
    loop {
        let Some(item) = db.query_opt(CLAIM, &[&source, &(timeout.as_secs_f64() + 10.0)])? else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let asked_at = SystemTime::now();
        let stored = fetch(&http, base, &item).and_then(|answer| record(&mut db, &item, asked_at, &answer));
        // A body that the table refuses is as good as no answer.
        if let Err(error) = stored {
            eprintln!("{}: {error:?}", item.get::<_, &str>("key"));
            record(&mut db, &item, asked_at, &Answer::default())?;
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [database, source, base, options @ ..] = arguments.as_slice() else { return Err(USAGE.into()) };
    let workers: usize = options.first().map_or(Ok(4), |workers| workers.parse())?;
    let timeout = Duration::try_from_secs_f64(options.get(1).map_or(Ok(10.0), |seconds| seconds.parse())?)?;
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Err(error) = work(database, source, base, timeout) {
                    eprintln!("{error:?}; connecting again");
                    thread::sleep(Duration::from_secs(1));
                }
            });
        }
    });
    Ok(())
}
