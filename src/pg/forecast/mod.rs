//! `forecast`: what each of some allowances would buy.

mod sample;
mod steps;

use pgrx::pg_extern;

use self::sample::Sampler;
use crate::model::error::{Error, Kind, Result, invalid, show};
use crate::model::forecast::{Estimate, Forecaster, Terms};
use crate::model::queue::settings::{Allowance, SourceSettings, Tripping};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::budget::Case;
use crate::model::verdict::policy::{Decision, Policy};
use crate::pg::guard::access::ReadRights;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::rate::harm::Harms;
use crate::pg::rate::learn::{DEFAULT_HISTORY, require_log};
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::{check_for_interrupts, statement_time};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise, warn};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;
use crate::pg::verdict::store as policy;

const MOST_ALLOWANCES: usize = 10_000;
/// An allowance under which a smaller share of reads is served gets a warning, whatever it could do in theory.
const LEAST_SERVED: f64 = 0.5;

/// The source of that name; or with none, that of the table's endpoint if it has only one. A listing's does not count.
const SOURCE: &str = "
    WITH keyed AS (SELECT * FROM freshness.endpoint WHERE guard_id = $1 AND key_columns <> '{}')
    SELECT s.min_interval, s.max_interval, s.half_life, s.requests_per_second, s.reserve, s.time_zone,
           coalesce(e.batch, 1) AS batch, e.field_classes
    FROM freshness.queue_source s LEFT JOIN keyed e
         ON e.source_id = s.source_id AND (SELECT count(*) FROM keyed k WHERE k.source_id = s.source_id) = 1
    WHERE s.name = $2 OR $2 IS NULL AND e.class_id IS NOT NULL AND (SELECT count(*) FROM keyed) = 1";

/// How the queue would poll the rows.
struct Polling {
    settings: SourceSettings,
    zone: TimeZone,
    /// The rows that a request refreshes, less the share that is kept in reserve.
    polls_a_request: f64,
    /// The places of the field classes that it refreshes.
    classes: Vec<usize>,
}

#[pg_extern(sql = false)]
fn forecast<'a>(
    call: Call<'a>,
    target: NotNull<Oid>,
    requests_per_day: Elements<f64>,
    source: Option<Text>,
    decision: Option<Text>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    let (allowances, name) = (requests_per_day.0, decision.as_deref().unwrap_or("listing"));
    check_allowances(&allowances)?;
    let window = Window::new(DEFAULT_HISTORY, at.unwrap_or_else(statement_time))?;
    let (table, policy) = (Table::open(target.0)?, policy::current()?);
    let (guard, decision) = (lookup::required(&table)?, policy.decisions.get(name)?);
    as_extension_owner(|| require_log(&table, &guard))?;
    // Its figures are of all the rows, so under row-level security they would tell of hidden ones.
    if !ReadRights::default().may_read(guard.id(), None)? {
        raise(
            Kind::InsufficientPrivilege
                .error(format!("must be able to read every row of table \"{}\" to forecast it", table.name()))
                .hint("Use a role that has SELECT on the table, and to which no row-level security applies."),
        );
    }
    let mut output = Rows::new(call);
    if allowances.is_empty() {
        return Ok(output);
    }

    let Polling { settings, zone, polls_a_request, classes } = Polling::of(&guard, source.as_deref())?;
    let harms = Harms::of(&guard)?;
    let harms: Vec<_> = classes.iter().map(|&class| (class, harms.to_apply(class, name))).collect();
    let sample = Sampler { table: &table, guard: &guard, harms: &harms, source: source.as_deref(), window }.take()?;
    let terms = Terms {
        settings,
        harms: harms.iter().flat_map(|(_, harms)| harms.rules()).map(|rule| rule.harm).collect(),
        tolerance: decision.risk.tolerance,
        longest_budget: longest_budget(&policy, &guard, &classes, decision),
    };
    let (forecaster, mut short) = (Forecaster::new(sample, terms, &zone)?, None::<f64>);
    let needed = forecaster.polls_needed() / polls_a_request;
    let polls: Vec<f64> = allowances.iter().map(|requests| requests * polls_a_request).collect();
    let estimates = forecaster.estimates(&polls, &|| {
        check_for_interrupts();
        Ok(())
    })?;
    for (requests, Estimate { wrong, served, uniform_wrong }) in allowances.into_iter().zip(estimates) {
        let is_short = requests < needed || served < LEAST_SERVED || !forecaster.can_keep_up();
        let warning = is_short.then(|| shortfall(requests, needed, name).to_string());
        short = if is_short { Some(short.map_or(requests, |most| most.max(requests))) } else { short };
        output.push(&[&requests, &wrong, &served, &uniform_wrong, &needed, &warning]);
    }
    short.into_iter().for_each(|requests| warn(&shortfall(requests, needed, name)));
    Ok(output)
}

fn check_allowances(allowances: &[f64]) -> Result<()> {
    if allowances.len() > MOST_ALLOWANCES {
        return Err(Kind::LimitExceeded
            .error(format!("requests_per_day has {} allowances", allowances.len()))
            .hint(format!("Pass at most {MOST_ALLOWANCES}.")));
    }
    match allowances.iter().find(|requests| !(requests.is_finite() && **requests > 0.0)) {
        Some(&requests) => Err(invalid("requests_per_day", "above zero, and finite", &show(requests))),
        None => Ok(()),
    }
}

fn shortfall(requests: f64, needed: f64, decision: &str) -> Error {
    let cause = match requests < needed {
        true => format!("that takes about {}", show(needed.ceil())),
        false => "some budgets end before the next poll, or are shorter than the source's min_interval".to_owned(),
    };
    Kind::InvalidParameter
        .error(format!("{} requests a day cannot keep every row within its budget for \"{decision}\": {cause}", show(requests)))
        .hint("Raise the allowance or the tolerance, count only harmful changes with set_harm, or revalidate rows as they are read.")
}

/// What the policy allows at most: a pin, or the class's own budget if it is not to be learnt.
fn longest_budget(policy: &Policy, guard: &Guard, classes: &[usize], decision: &Decision) -> Span {
    let listed = classes.iter().filter_map(|&class| policy.field_classes.find_any_case(&guard.classes[class].0));
    let limits = listed.filter_map(|class| match class.learn {
        true => class.pin(decision),
        false => Some(Case::new(class, decision).steady_budget()),
    });
    limits.min().unwrap_or(Span::INFINITY)
}

impl Polling {
    /// A source that has not been set has the defaults of `set_source`, and no limit a second.
    fn of(guard: &Guard, source: Option<&str>) -> Result<Self> {
        let mut polling = Self {
            settings: SourceSettings {
                allowance: Allowance { per_second: f64::MAX, burst: 1.0, per_day: f64::INFINITY, reserve: 0.0 },
                tripping: Tripping { threshold: 1.0, window: Span::MINUTE, min_calls: 1, cooldown: Span::MINUTE },
                max_interval: Span::DAY,
                min_interval: Span::MINUTE,
                half_life: DEFAULT_HISTORY,
                absence_ttl: Span::HOUR,
                max_conditional: 0,
                retry_deadline: Span::MINUTE,
            },
            zone: TimeZone::current(),
            polls_a_request: 1.0,
            classes: (0..guard.classes.len()).collect(),
        };
        as_extension_owner(|| {
            Query::stable(SOURCE).bind(guard.id()).bind(source).first(|row| {
                let Self { settings, zone, polls_a_request, classes } = &mut polling;
                (settings.min_interval, settings.max_interval) = (row.get("min_interval")?, row.get("max_interval")?);
                (settings.half_life, *zone) = (row.get("half_life")?, TimeZone::named(row.get("time_zone")?)?);
                *polls_a_request = f64::from(row.get::<i32>("batch")?) * (1.0 - row.get::<f64>("reserve")?);
                settings.allowance.per_second = row.get::<f64>("requests_per_second")? * *polls_a_request;
                if let Some(names) = row.get::<Option<Vec<String>>>("field_classes")? {
                    classes.retain(|&class| names.contains(&guard.classes[class].0));
                }
                Ok(())
            })
        })?;
        Ok(polling)
    }
}
