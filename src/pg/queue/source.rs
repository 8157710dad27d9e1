//! A source and its field classes, as the queue's functions read them.

use pgrx::pg_extern;

use crate::model::error::{Error, Kind, Result, invalid};
use crate::model::queue::bucket::check_cost;
use crate::model::queue::rules::Rules;
use crate::model::queue::settings::{Allowance, SourceSettings, Tripping};
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::local_time::HOURS;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::pg::rate::profile::with_zone;
use crate::pg::rate::store::{BucketId, QUEUE};
use crate::pg::shards;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::Text;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::{Container, Json};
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

/// A row of `queue_class`, and what one request for it costs.
#[derive(Clone)]
pub struct Class {
    pub id: i32,
    pub name: String,
    pub items: i64,
    pub cost: f64,
}

impl Class {
    /// Where the learner keeps what it knows of the class.
    pub fn bucket(&self) -> BucketId {
        BucketId { guard_id: QUEUE, bucket: self.id.into() }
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
        let name: String = row.get("field_class")?;
        Ok(Class { id: row.get("class_id")?, items: row.get("items")?, cost: self.cost(&name), name })
    }

    /// `None` if no item of that class was ever tracked.
    pub fn class_named(&self, name: &str) -> Result<Option<Class>> {
        Ok(self.classes()?.into_iter().find(|class| class.name.eq_ignore_ascii_case(name)))
    }

    /// The tokens that one request for a field class takes.
    pub fn cost(&self, field_class: &str) -> f64 {
        self.costs.iter().find(|(name, _)| name.eq_ignore_ascii_case(field_class)).map_or(1.0, |&(_, cost)| cost)
    }

    /// The rules for one of its classes at `at`. `round` shares out the allowance until there is a plan.
    pub fn rules(&self, class: &Class, round: f64, at: Timestamp) -> Result<Rules> {
        let pinned = self.pinned.as_ref().map(|(week, zone)| Clock::weekly(week, zone, at));
        let mut rules = Rules::new(self.settings, class.bucket().forecast()?, pinned, (class.cost, round), at);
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
