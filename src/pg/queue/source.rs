//! A source and its field classes, as the queue's functions read them.

use pgrx::pg_extern;

use crate::model::error::{Error, Kind, Result, invalid};
use crate::model::queue::blame::{Credit, Streak};
use crate::model::queue::bucket::check_cost;
use crate::model::queue::rules::Rules;
use crate::model::queue::settings::{Allowance, SourceSettings, Tripping};
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::forecast::Forecast;
use crate::model::rate::local_time::HOURS;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::pg::rate::profile::with_zone;
use crate::pg::rate::store::{BucketId, QUEUE, row_buckets};
use crate::pg::shards;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::Text;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory;
use crate::pg::sys::rows::Row;
use crate::pg::sys::summary::Stored;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

/// The error for a name that no source has. A Citus worker has no sources at all.
pub fn unknown(name: &str) -> Error {
    if let Err(refusal) = shards::require_coordinator("use the refresh queue") {
        return refusal;
    }
    Kind::UndefinedObject
        .error(format!("source \"{name}\" does not exist"))
        .hint("Declare it with freshness.set_source. The view freshness.sources lists those there are.")
}

/// A row of `queue_source`.
pub struct Source {
    pub id: i32,
    pub name: String,
    pub settings: SourceSettings,
    costs: Vec<(String, f64)>,
    pub zone: TimeZone,
    pub group_pattern: Option<String>,
    pub demand_window: Span,
    pub probe: Option<(String, Option<String>)>,
    pub set_at: Timestamp,
    pub planned_at: Option<Timestamp>,
    price: Option<f64>,
    absence_interval: Option<Span>,
    pinned: Option<([f64; HOURS], TimeZone)>,
}

/// A row of `queue_class`.
#[derive(Clone)]
pub struct Class {
    pub id: i32,
    pub name: String,
    pub items: i64,
    /// What the bucket is charged for one request.
    pub request_cost: f64,
    /// What it costs to poll one item: a part of a request in a batch, and many requests for a listing.
    pub cost: f64,
    pub of_endpoint: bool,
    pub endpoint: Option<Feed>,
    pub credit: Credit,
    /// When its last batch was claimed.
    pub batched_at: Option<Timestamp>,
}

/// The rows that an endpoint's class stands for.
#[derive(Clone)]
pub struct Feed {
    pub guard_id: i64,
    pub source_value: String,
    /// `None` for all of the table's.
    pub field_classes: Option<Vec<String>>,
    /// Whether the table's change log has an entry for each change of an item.
    is_logged: bool,
}

impl Class {
    /// Where the learner keeps what it knows of the class.
    pub fn bucket(&self) -> BucketId {
        BucketId { guard_id: QUEUE, bucket: self.id.into() }
    }

    /// Whether the learner hears of its changes from the table's log, so that the queue must not tell it again.
    pub fn learns_from_table(&self) -> bool {
        self.endpoint.as_ref().is_some_and(|feed| feed.is_logged)
    }

    /// What the learner expects of its items.
    fn forecast(&self) -> Result<Option<Forecast>> {
        let Some(feed) = self.endpoint.as_ref().filter(|feed| feed.is_logged) else { return self.bucket().forecast() };
        let buckets = row_buckets(feed.guard_id, &feed.source_value, feed.field_classes.as_deref())?;
        buckets.first().map_or(Ok(None), |bucket| bucket.forecast())
    }

    /// The caller holds the gate.
    pub(super) fn save_if_changed(&self, stored: &Self) -> Result<()> {
        if (self.items, self.credit, self.batched_at) == (stored.items, stored.credit, stored.batched_at) {
            return Ok(());
        }
        let table = Heap::open("queue_class")?;
        memory::with_current(|memory| {
            if let Some(locked) = table.lock_hot(memory, "queue_class_pkey", &[self.id.into()])? {
                locked.update(&[
                    ("items", &self.items),
                    ("refusals", &self.credit.streak.requests),
                    ("refused_since", &self.credit.streak.since),
                    ("faulted_at", &self.credit.faulted_at),
                    ("served_at", &self.credit.served_at),
                    ("batched_at", &self.batched_at),
                ]);
            }
            Ok(())
        })
    }

    /// Reads its endpoint's row.
    fn follow(&mut self, row: Row<'_>) -> Result<()> {
        let (batch, pages): (i32, i32) = (row.get("batch")?, row.get("pages")?);
        self.cost = f64::from(pages) / f64::from(batch).min(self.items.max(1) as f64);
        self.endpoint = Some(Feed {
            guard_id: row.get("guard_id")?,
            source_value: row.get("source_value")?,
            field_classes: row.get("field_classes")?,
            is_logged: row.get("is_logged")?,
        });
        Ok(())
    }
}

/// What it costs to poll every item once.
pub fn cost_of_a_round(classes: &[Class]) -> f64 {
    classes.iter().map(|class| class.items as f64 * class.cost).sum()
}

impl Source {
    /// The source of this name, or an error.
    pub fn named(name: &str) -> Result<Self> {
        Self::find("queue_source_name_key", &name)?.ok_or_else(|| unknown(name))
    }

    /// `None` if it has been dropped.
    pub fn with_id(id: i32) -> Result<Option<Self>> {
        Self::find("queue_source_pkey", &id)
    }

    /// Its field classes, by name.
    pub fn classes(&self) -> Result<Vec<Class>> {
        let table = Table::own("queue_class")?;
        table.cursor("queue_class_source_id_field_class_key", 1)?.map(&[&self.id], |row| self.class(row))
    }

    /// Reads a row of `queue_class`.
    fn class(&self, row: Row<'_>) -> Result<Class> {
        let mut row = ByName::of(row);
        let (id, name, items): (_, String, _) = (row.get("class_id")?, row.get("field_class")?, row.get("items")?);
        let of_endpoint = row.get("of_endpoint")?;
        let credit = Credit {
            streak: Streak { requests: row.get("refusals")?, items: 0, since: row.get("refused_since")? },
            faulted_at: row.get("faulted_at")?,
            served_at: row.get("served_at")?,
        };
        let (cost, batched_at) = (if of_endpoint { 1.0 } else { self.cost(&name) }, row.get("batched_at")?);
        let mut class =
            Class { id, name, items, request_cost: cost, cost, of_endpoint, endpoint: None, credit, batched_at };
        if of_endpoint {
            Table::own("endpoint")?.cursor("endpoint_pkey", 1)?.first(&[&id], |row| class.follow(row))?;
        }
        Ok(class)
    }

    /// `None` if no item of that class was ever tracked.
    pub fn class_named(&self, name: &str) -> Result<Option<Class>> {
        let class = self.classes()?.into_iter().find(|class| class.name.eq_ignore_ascii_case(name));
        if class.as_ref().is_some_and(|class| class.of_endpoint) {
            return Err(Kind::WrongObjectType
                .error(format!("\"{name}\" at source \"{}\" is an endpoint", self.name))
                .hint("Its items follow its table: write to that, or call freshness.request_refresh."));
        }
        Ok(class)
    }

    /// The tokens that one request for a field class takes.
    pub fn cost(&self, field_class: &str) -> f64 {
        self.costs.iter().find(|(name, _)| name.eq_ignore_ascii_case(field_class)).map_or(1.0, |&(_, cost)| cost)
    }

    /// The rules for one of its classes at `at`. `round` shares out the allowance until there is a plan.
    pub fn rules(&self, class: &Class, round: f64, at: Timestamp) -> Result<Rules> {
        let pinned = self.pinned.as_ref().map(|(week, zone)| Clock::weekly(week, zone, at));
        let mut rules = Rules::new(self.settings, class.forecast()?, pinned, (class.cost, round), at);
        rules.price = self.price;
        rules.absence_interval = self.absence_interval.unwrap_or(rules.absence_interval);
        Ok(rules)
    }

    /// Looks a source up in one of its unique indexes.
    fn find(index: &str, key: &dyn ToValue) -> Result<Option<Self>> {
        let table = Table::own("queue_source")?;
        table.cursor(index, 1)?.first(&[key], Self::read)
    }

    /// Reads a row of `queue_source`.
    fn read(row: Row<'_>) -> Result<Self> {
        let mut row = ByName::of(row);
        let (id, name, per_second, burst) =
            (row.get("source_id")?, row.get("name")?, row.get("requests_per_second")?, row.get("burst")?);
        let per_day = row.get::<Option<f64>>("requests_per_day")?.unwrap_or(f64::INFINITY);
        let (max_interval, min_interval) = (row.get("max_interval")?, row.get("min_interval")?);
        let allowance = Allowance { per_second, burst, per_day, reserve: row.get("reserve")? };
        let costs = match row.get("costs")? {
            Json::Object(costs) => read_costs(costs, &allowance)?,
            _ => Vec::new(),
        };
        let (zone, group_pattern) = (TimeZone::named(row.get("time_zone")?)?, row.get("group_pattern")?);
        let (half_life, demand_window, absence_ttl) =
            (row.get("half_life")?, row.get("demand_window")?, row.get("absence_ttl")?);
        let (max_conditional, retry_deadline, threshold, window) = (
            row.get("max_conditional")?,
            row.get("retry_deadline")?,
            row.get("breaker_threshold")?,
            row.get("breaker_window")?,
        );
        let tripping = Tripping {
            threshold,
            window,
            min_calls: row.get::<i32>("breaker_min_calls")?.into(),
            cooldown: row.get("breaker_cooldown")?,
        };
        let settings = SourceSettings {
            allowance,
            tripping,
            max_interval,
            min_interval,
            half_life,
            absence_ttl,
            max_conditional,
            retry_deadline,
        };
        let probe = row.get::<Option<String>>("probe_key")?.zip(Some(row.get("probe_field_class")?));
        let (set_at, planned_at, price, absence_interval) =
            (row.get("set_at")?, row.get("planned_at")?, row.get("price")?, row.get("absence_interval")?);
        let pinned = weights(row.get("profile")?)?;
        Ok(Self {
            id,
            name,
            settings,
            costs,
            zone,
            group_pattern,
            demand_window,
            probe,
            set_at,
            planned_at,
            price,
            absence_interval,
            pinned,
        })
    }
}

/// The `costs` setting, checked against the allowance.
fn read_costs(costs: Container<'_>, allowance: &Allowance) -> Result<Vec<(String, f64)>> {
    let read = |(name, cost): (&str, Json<'_>)| {
        let Json::Number(number) = cost else {
            return Err(invalid(&format!("the cost of \"{name}\""), "a number", &cost.text()));
        };
        let cost = number.text().parse().unwrap_or(f64::NAN);
        check_cost(allowance, cost).map(|()| (name.to_owned(), cost))
    };
    costs.members().map(read).collect()
}

/// A stored profile's weights, and its zone.
fn weights(profile: Option<Stored<'_, Profile>>) -> Result<Option<([f64; HOURS], TimeZone)>> {
    Ok(profile.map(with_zone).transpose()?.map(|(profile, zone)| (profile.weights(), zone)))
}

/// Reading a source checks what SQL cannot: its time zone and its costs.
#[pg_extern(sql = false)]
fn queue_check(name: Text, at: Option<Timestamp>) -> SqlResult<()> {
    write_time(at)?;
    Ok(Source::named(&name).map(drop)?)
}
