//! `maintain`: runs the steps of `sql/monitor/steps.sql` in shares, and records how each fared.

use pgrx::pg_extern;

use crate::model::error::{Kind, Result};
use crate::model::monitor::upkeep::{LastCall, Share, ShareOutcome, Task, Upkeep, Workshop};
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::call::Call;
use crate::pg::sys::error::{SqlResult, warn};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::{timer, transaction};

const DUE: &str = "
    SELECT step, d.subject, t.tried_at, s.tried_at AS step_tried_at, t.took, t.overran IS TRUE AS overran, t.problem
    FROM freshness_internal.due_steps($1) d LEFT JOIN freshness.maintenance_task t USING (step, subject)
    LEFT JOIN (SELECT step, max(tried_at) AS tried_at FROM freshness.maintenance_task GROUP BY 1) s USING (step)
    ORDER BY d.turn, d.subject COLLATE \"C\"";

const LAST_CALL: &str =
    "SELECT postponed > 0, was_led FROM freshness.maintenance_run WHERE at <= $1 ORDER BY at DESC LIMIT 1";

const RUN: &str = "SELECT rows, is_done FROM freshness_internal.run_step($1, $2, $3, $4, $5)";

/// A task that has not been due for a day starts afresh.
const SAVE_TASKS: &str = "
    WITH saved AS (
        INSERT INTO freshness.maintenance_task (step, subject, tried_at, took, overran, problem)
        SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
        ON CONFLICT (step, subject) DO UPDATE
        SET tried_at = excluded.tried_at, took = excluded.took, overran = excluded.overran, problem = excluded.problem
        RETURNING step, subject)
    DELETE FROM freshness.maintenance_task
    WHERE tried_at < clock_timestamp() - interval '1 day' AND (step, subject) NOT IN (TABLE saved)";

const SAVE_CALL: &str = "
    INSERT INTO freshness.maintenance_run AS m (at, problems, postponed, first_postponed, was_led, noted_alarms)
    VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (at) DO UPDATE
    SET (problems, postponed, first_postponed, was_led, noted_alarms) = ($2, $3, $4, $5, $6 OR m.noted_alarms)";

/// The steps, as of a time.
struct Steps {
    at: Timestamp,
    scratch: Scratch,
}

impl Workshop for Steps {
    fn now(&self) -> Timestamp {
        wall_time()
    }

    fn run(&mut self, task: &Task, share: Share) -> ShareOutcome {
        let query = Query::volatile(RUN).bind(task.step.as_str()).bind(task.subject.as_str());
        let query = query.bind(self.at).bind(share.size).bind(share.deadline);
        let work = || query.first(|row| Ok(ShareOutcome::Kept { rows: row.get(0)?, is_done: row.get(1)? }));
        match self.scratch.run(|_| transaction::attempt(|| timer::cancel_at(share.limit, work), Result::is_ok)) {
            Ok(Ok(kept)) => kept.expect("a function with OUT parameters returns a row"),
            Ok(Err(error)) => ShareOutcome::Failed(error.to_string()),
            Err(caught) if caught.is("57014") && timer::has_fired() => ShareOutcome::Cancelled,
            Err(caught) if caught.is("57014") => caught.rethrow(),
            Err(caught) if caught.is("55P03") || caught.is("40P01") => ShareOutcome::Locked,
            Err(caught) => ShareOutcome::Failed(caught.message()),
        }
    }
}

/// The rows of `maintain`, which has checked `at` and taken its lock.
#[pg_extern(sql = false)]
fn run_steps(call: Call<'_>, at: Timestamp) -> SqlResult<Rows<'_>> {
    let mut tasks = due(at)?;
    let last = Query::volatile(LAST_CALL).bind(at);
    let last = last.first(|row| Ok(LastCall { postponed_work: row.get(0)?, was_led: row.get(1)? }))?;
    let mut upkeep = Upkeep::new(Steps { at, scratch: Scratch::new() }, &tasks, timer::statement_deadline());
    let was_led = upkeep.run(&mut tasks, last.unwrap_or_default());
    save_tasks(&tasks);
    save_call(&tasks, at, was_led);

    let mut rows = Rows::new(call);
    for task in tasks.iter().filter(|task| task.was_tried || task.problem.is_some()) {
        rows.push(&[&task.step, &task.subject, &task.rows, &task.problem]);
        if let Some(failure) = failure(task) {
            warn(&Kind::NotInPrerequisiteState.error(format!("maintain failed to {failure}")));
        }
    }
    if let count @ 1.. = postponed(&tasks).count() as i64 {
        rows.push(&[&"postpone", &"steps left for the next call", &count, &None::<&str>]);
    }
    Ok(rows)
}

fn due(at: Timestamp) -> Result<Vec<Task>> {
    Query::volatile(DUE).bind(at).map(|row| {
        Ok(Task {
            step: row.get("step")?,
            subject: row.get("subject")?,
            tried_at: row.get("tried_at")?,
            step_tried_at: row.get("step_tried_at")?,
            took: row.get::<Option<Span>>("took")?.unwrap_or_default(),
            overran: row.get("overran")?,
            problem: row.get("problem")?,
            ..Task::default()
        })
    })
}

fn save_tasks(tasks: &[Task]) {
    let tried = || tasks.iter().filter(|task| task.was_tried && task.tried_at.is_some());
    Query::volatile(SAVE_TASKS)
        .bind(Vec::from_iter(tried().map(|task| task.step.as_str())))
        .bind(Vec::from_iter(tried().map(|task| task.subject.as_str())))
        .bind(Vec::from_iter(tried().map(|task| task.tried_at)))
        .bind(Vec::from_iter(tried().map(|task| task.took)))
        .bind(Vec::from_iter(tried().map(|task| task.overran)))
        .bind(Vec::from_iter(tried().map(|task| task.problem.as_deref())))
        .run();
}

fn save_call(tasks: &[Task], at: Timestamp, was_led: bool) {
    Query::volatile(SAVE_CALL)
        .bind(at)
        .bind(Vec::from_iter(tasks.iter().filter_map(failure)))
        .bind(postponed(tasks).count() as i64)
        .bind(postponed(tasks).next().map(|task| format!("{} {}", task.step, task.subject)))
        .bind(was_led)
        .bind(tasks.iter().any(|task| task.step == "note" && task.is_done))
        .run();
}

fn postponed(tasks: &[Task]) -> impl Iterator<Item = &Task> {
    tasks.iter().filter(|task| task.is_postponed())
}

/// The words after "failed to".
fn failure(task: &Task) -> Option<String> {
    task.problem.as_ref().map(|problem| format!("{} {}: {problem}", task.step, task.subject))
}
