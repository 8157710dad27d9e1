//! The calls that the worker makes, on a connection that is opened again when it is lost.
//!
//! Each call is a transaction of its own with an unnamed statement, so it passes through a pooler.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde_json::{Map, Value};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, IsolationLevel, Row};

use crate::config::Config;
use crate::connect::{Connector, sqlstate};
use crate::fetch::Answer;

/// A row of `claim_requests`.
pub struct Request {
    pub ticket: i64,
    pub source: String,
    pub url: String,
    pub validators: Map<String, Value>,
}

/// A row of `complete_requests`.
pub struct Outcome {
    pub ticket: i64,
    pub name: String,
    pub count: i64,
}

pub struct Database {
    connector: Arc<Connector>,
    session: Option<Session>,
}

struct Session {
    client: Client,
    /// The role's default is stricter than READ COMMITTED, at which workers would fail whenever they met.
    is_strict: bool,
}

type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

impl Database {
    pub fn new(config: &Config) -> Self {
        Database { connector: config.database.clone(), session: None }
    }

    /// Fails, with what to do about it, if this role cannot work here. Returns the server's time.
    pub async fn check(&mut self, config: &Config) -> Result<SystemTime> {
        let sql = "select pg_catalog.clock_timestamp(), pg_catalog.current_database()::text, pg_catalog.quote_literal(
                          pg_catalog.quote_ident(current_user)), (
                     select pg_catalog.jsonb_object_agg(proname, pg_catalog.has_function_privilege(p.oid, 'execute'))
                     from pg_catalog.pg_proc p join pg_catalog.pg_namespace n on n.oid = pronamespace
                     where nspname = 'freshness' and proname in ('claim', 'claim_requests', 'maintain'))";
        let row = self.query(sql, &[]).await?.swap_remove(0);
        let (database, role, may): (&str, &str, Option<Value>) = (row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        let may = may.unwrap_or_default();
        ensure!(!may.is_null(), "the database {database} lacks the extension; run CREATE EXTENSION pg_freshness");
        ensure!(!may["claim_requests"].is_null(), "the extension is too old; run ALTER EXTENSION pg_freshness UPDATE");
        ensure!(
            may["claim"] == true,
            "this role may not work the queue; run SELECT freshness.grant_duty('queue', {role})"
        );
        ensure!(
            may["maintain"] == true || config.maintain.is_none(),
            "this role may not run maintain; run SELECT freshness.grant_duty('policy', {role})"
        );
        Ok(row.try_get(0)?)
    }

    /// The source and the origin of each endpoint, without repeats.
    pub async fn endpoints(&mut self, config: &Config) -> Result<Vec<(String, String)>> {
        let sql = "select distinct source::text, origin::text from freshness.endpoints where $1 is null or source = $1";
        let rows = self.query(sql, &[(&config.source, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Also returns the longest that the tokens may have been out.
    pub async fn claim(&mut self, config: &Config, most: usize, origins: &[&str]) -> Result<(Vec<Request>, Duration)> {
        let sql = "select ticket, source, url, headers
                   from freshness.claim_requests($1, $2, pg_catalog.make_interval(secs => $3), origins => $4)";
        let (most, lease) = (i32::try_from(most)?, config.lease().as_secs_f64());
        self.session().await?;
        let started = Instant::now();
        let parameters: Parameters =
            &[(&most, Type::INT4), (&config.source, Type::TEXT), (&lease, Type::FLOAT8), (&origins, Type::TEXT_ARRAY)];
        let rows = self.query(sql, parameters).await?;
        let request = |row: &Row| {
            let validators = serde_json::from_value(row.try_get(3)?)?;
            Ok(Request { ticket: row.try_get(0)?, source: row.try_get(1)?, url: row.try_get(2)?, validators })
        };
        Ok((rows.iter().map(request).collect::<Result<_>>()?, started.elapsed()))
    }

    /// How long until a claim would yield something. With `due_by`, only the work that was due by then counts.
    pub async fn next_request_in(
        &mut self,
        config: &Config,
        origins: &[&str],
        due_by: Option<SystemTime>,
    ) -> Result<Option<Duration>> {
        let sql = "select extract(epoch from freshness.next_request_in($1, origins => $2, due_by => $3))::float8";
        let parameters: Parameters =
            &[(&config.source, Type::TEXT), (&origins, Type::TEXT_ARRAY), (&due_by, Type::TIMESTAMPTZ)];
        let seconds: Option<f64> = self.query(sql, parameters).await?[0].try_get(0)?;
        Ok(seconds.map(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)))
    }

    /// Fails with 55P03 if it has to wait longer than `patience` for a lock.
    pub async fn complete(&mut self, answers: &[(i64, &Answer)], patience: Duration) -> Result<Vec<Outcome>> {
        // As part of an argument, the setting is made before the call, and lasts for its transaction alone.
        let sql = "select ticket, outcome, count from freshness.complete_requests(
                       case when pg_catalog.set_config('lock_timeout', $5, true) is not null then $1 end, $2, $3, $4)";
        let patience = patience.as_millis().to_string();
        let tickets: Vec<_> = answers.iter().map(|(ticket, _)| ticket).collect();
        let statuses: Vec<_> = answers.iter().map(|(_, answer)| answer.status).collect();
        let headers: Vec<_> = answers.iter().map(|(_, answer)| &answer.headers).collect();
        let bodies: Vec<_> = answers.iter().map(|(_, answer)| answer.body.as_ref().map(String::as_bytes)).collect();
        let parameters: Parameters = &[
            (&tickets, Type::INT8_ARRAY),
            (&statuses, Type::INT4_ARRAY),
            (&headers, Type::JSONB_ARRAY),
            (&bodies, Type::BYTEA_ARRAY),
            (&patience, Type::TEXT),
        ];
        let rows = self.query(sql, parameters).await?;
        rows.iter()
            .map(|row| Ok(Outcome { ticket: row.try_get(0)?, name: row.try_get(1)?, count: row.try_get(2)? }))
            .collect()
    }

    /// Runs `maintain`. Returns the problems of its steps, and whether it left work for another call.
    pub async fn maintain(&mut self) -> Result<(Vec<String>, bool)> {
        let sql = "select coalesce(pg_catalog.array_agg(pg_catalog.concat_ws(': ', step, subject, problem))
                                   filter (where problem is not null), '{}'),
                          count(*) filter (where step = 'postpone') > 0
                   from freshness.maintain()";
        let row = self.query(sql, &[]).await?.swap_remove(0);
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    async fn query(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        let rows = self.session().await?.query(sql, parameters).await;
        // A server that has become a standby keeps its connections, and refuses their writes.
        if rows.as_ref().is_err_and(|error| matches!(sqlstate(error), None | Some("25006"))) {
            self.session = None;
        }
        rows
    }

    async fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take().filter(|session| !session.client.is_closed()) {
            Some(session) => session,
            None => Session::open(&self.connector).await?,
        };
        Ok(self.session.insert(session))
    }
}

impl Session {
    async fn open(connector: &Connector) -> Result<Self> {
        let client = connector.connect(None).await?;
        let isolation = client.query_typed_one("show default_transaction_isolation", &[]).await?;
        Ok(Session { is_strict: isolation.try_get::<_, &str>(0)? != "read committed", client })
    }

    async fn query(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        if !self.is_strict {
            return Ok(self.client.query_typed(sql, parameters).await?);
        }
        let transaction =
            self.client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
        let rows = transaction.query_typed(sql, parameters).await?;
        transaction.commit().await?;
        Ok(rows)
    }
}
