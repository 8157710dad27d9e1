//! `at_risk`: one scan of a guarded table, as the caller, that keeps the values most likely to be read wrong.

use pgrx::pg_extern;

use super::evaluate::{Question, verdicts};
use super::guarded::GuardedReader;
use super::knowledge::Knowledge;
use super::layout::Mapping;
use super::reader::Purpose;
use super::store;
use crate::model::error::{Kind, Result, invalid};
use crate::model::time::Timestamp;
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::ranking::{self, Ranking};
use crate::pg::guard::column::Column;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Family;

const MOST_ROWS: i32 = 100_000;

const MAY_SEE_READS: &str = "SELECT WHERE has_function_privilege('freshness.audit_sample'::regproc, 'EXECUTE')";

/// One field class of one row.
struct Entry {
    key: String,
    source: Option<String>,
    class: usize,
    reads: f64,
    risk: Option<f64>,
    as_of: Option<Timestamp>,
    assessment: Assessment,
}

#[pg_extern(sql = false)]
fn at_risk<'a>(
    call: Call<'a>,
    target: NotNull<Oid>,
    decision: Option<Text>,
    max_rows: Option<i32>,
    at: Timestamp,
) -> SqlResult<Rows<'a>> {
    let (decision, max_rows, at) = (decision.as_deref().unwrap_or("listing"), check_size(max_rows)?, at.checked("at")?);
    let table = Table::open(target.0)?;
    let guard = lookup::required(&table)?;
    let sees_reads = Query::stable(MAY_SEE_READS).run() > 0;
    let ranking = rank(&table, &guard, sees_reads, (decision, at), max_rows)?;

    let (mut rows, mut scratch, verdicts) = (Rows::new(call), Scratch::new(), verdicts());
    for Entry { key, source, class, reads, risk, as_of, assessment } in ranking.into_entries() {
        let reads = sees_reads.then_some(reads);
        scratch.run(|memory| -> Result<()> {
            rows.push(&[
                &Json::parse(memory, &key)?,
                &source,
                &guard.classes[class].0,
                &reads,
                &risk,
                &reads.zip(risk).map(|(reads, risk)| reads * risk),
                &verdicts.value(assessment.verdict as usize),
                &assessment.condition.reason(),
                &as_of,
                &assessment.age,
                &assessment.budget,
            ]);
            Ok(())
        })?;
    }
    Ok(rows)
}

fn check_size(max_rows: Option<i32>) -> Result<usize> {
    match max_rows.unwrap_or(100) {
        rows @ ..0 => Err(invalid("max_rows", "zero or more", &rows.to_string())),
        rows @ 0..=MOST_ROWS => Ok(rows as usize),
        rows => Err(Kind::LimitExceeded
            .error(format!("max_rows must be at most {MOST_ROWS}, not {rows}"))
            .hint("For every row's risk, call assess_row.")),
    }
}

fn rank(
    table: &Table,
    guard: &Guard,
    sees_reads: bool,
    (decision, at): (&str, Timestamp),
    max_rows: usize,
) -> Result<Ranking<Entry>> {
    let (policy, knowledge) = (store::current()?, Knowledge::of(guard)?);
    policy.decisions.get(decision)?;
    let columns: Vec<&Column> = guard.judged.iter().chain(knowledge.harms.columns()).collect();
    let mapping = Mapping::of_query(table, &columns)?;
    let mut reader = GuardedReader::new(mapping.clone(), true, Knowledge::of)?;

    let sql = live_rows(table, guard, &columns, sees_reads);
    let names: Vec<String> = guard.classes.iter().map(|(name, _)| name.clone()).collect();
    let mut ranking = Ranking::new(max_rows);
    Query::stable(&sql).bind(guard.id()).bind(names).bind(at).stream(1_000, |rows| {
        for cells in rows.iter().map(|&row| Cells::from(row)) {
            for (class, (name, _)) in guard.classes.iter().enumerate() {
                let question = Question::plain(name, decision, at);
                let reading = reader.read(|place| cells.value(place), Purpose::Verdict(question), None)?;
                if reading.seen.observed_at.is_none() {
                    continue;
                }
                // A class that the policy lacks is listed all the same, since no rows would read as no risk.
                let learnt = if matches!(reading.learnt, Learnt::Nothing) { Learnt::Elsewhere } else { reading.learnt };
                let case = question.case(&policy, learnt)?;
                let reads = if sees_reads { cells.value(columns.len() + class).get::<Option<f64>>()? } else { None };
                let (reads, risk) = (reads.unwrap_or(0.0), ranking::risk(&case, &reading.seen, at)?);
                ranking.offer(reads, risk, || {
                    let row = mapping.row(|place| cells.value(place));
                    Ok(Entry {
                        key: guard.key_json(cells.memory(), &row)?.text(),
                        source: guard.source.is_some().then(|| guard.source_of(&row)).transpose()?.map(Into::into),
                        class,
                        reads,
                        risk,
                        as_of: reading.seen.as_of(),
                        assessment: Assessment::new(&case, &reading.seen, reading.is_down, at)?,
                    })
                })?;
            }
        }
        Ok(())
    })?;
    Ok(ranking)
}

/// The query for these columns of each live row, and then if wanted its reads a day of each field class.
/// Its parameters are the guard's id, the classes' names and the instant.
fn live_rows(table: &Table, guard: &Guard, columns: &[&Column], with_reads: bool) -> String {
    let selected = list(columns.iter().map(|column| format!("t.{}", column.sql_name())));
    let is_live = guard.tombstone.as_ref().map_or("true".to_owned(), |column| column.live_condition("t"));
    let rows = table.sql_name_as_referenced();
    if !with_reads || guard.classes.is_empty() {
        return format!("SELECT {selected} FROM {rows} t WHERE {is_live}");
    }
    let (mut declared, mut keys, mut matches) = (Vec::new(), Vec::new(), Vec::new());
    for (number, column) in guard.key.iter().enumerate() {
        let (name, kind) = (column.sql_name(), unbounded_type(column));
        declared.push(format!("{name} {kind}"));
        keys.push(format!("k.{name} AS k{number}"));
        matches.push(format!("t.{name}::{kind} = n.k{number}"));
    }
    let (declared, keys, matches) = (declared.join(", "), keys.join(", "), matches.join(" AND "));
    let groups = list((1..=guard.key.len()).map(|number| number.to_string()));
    let reads = list((1..=guard.classes.len()).map(|class| format!("n.r{class}")));
    let sums = list((1..=guard.classes.len()).map(|class| {
        format!(
            "sum(freshness_internal.decayed(d.reads, d.at, $3)) FILTER (WHERE d.field_class = $2[{class}]) AS r{class}"
        )
    }));
    format!(
        "SELECT {selected}, {reads} FROM {rows} t
         LEFT JOIN (SELECT {keys}, {sums} FROM freshness_internal.demand d, jsonb_to_record(d.key) k ({declared})
                    WHERE d.guard_id = $1 GROUP BY {groups}) n ON {matches}
         WHERE {is_live}"
    )
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// A type that takes any value of the column. A bare `character` would take one letter.
fn unbounded_type(column: &Column) -> String {
    if column.kind.family() == Family::PaddedText { "bpchar".to_owned() } else { column.kind.without_domain().name() }
}
