//! Calls of `maintain` against a make-believe clock.

use std::collections::BTreeMap;

use super::*;

const MILLISECOND: i64 = 1_000;
const ENDLESS: i64 = 1 << 40;

/// A task's work: so many rows that take this many microseconds each. One row cannot be divided.
#[derive(Clone, Copy)]
struct Work {
    rows: i64,
    each: i64,
}

/// A database, and what earlier calls recorded in it.
#[derive(Default)]
struct Site {
    now: i64,
    work: BTreeMap<(String, String), Work>,
    tasks: Vec<Task>,
    last: LastCall,
}

impl Workshop for &mut Site {
    fn now(&self) -> Timestamp {
        Timestamp(self.now)
    }

    fn run(&mut self, task: &Task, share: Share) -> ShareOutcome {
        let work = self.work.get_mut(&(task.step.clone(), task.subject.clone())).unwrap();
        let rows = work.rows.min(share.size.into());
        self.now += 100 + rows * work.each;
        if self.now > share.limit.0 {
            self.now = share.limit.0 + 100;
            return ShareOutcome::Cancelled;
        }
        work.rows -= rows;
        ShareOutcome::Kept { rows: Some(rows), is_done: work.rows == 0 }
    }
}

impl Site {
    fn add(&mut self, step: &str, subject: impl ToString, rows: i64, each: i64) {
        self.work.insert((step.to_owned(), subject.to_string()), Work { rows, each });
        self.tasks.push(Task { step: step.to_owned(), subject: subject.to_string(), ..Task::default() });
    }

    /// One call, five minutes after the last. The step `note` is always due. Returns the tasks that were due.
    fn maintain(&mut self, timeout: Option<i64>) -> Vec<Task> {
        self.now += 300_000 * MILLISECOND;
        let step_tried_at = |step: &str| self.tasks.iter().filter(|task| task.step == step).map(|t| t.tried_at).max();
        let due = self.tasks.iter().filter(|task| !task.is_done || task.step == "note").map(|task| Task {
            step_tried_at: step_tried_at(&task.step).flatten(),
            was_tried: false,
            is_done: false,
            ..task.clone()
        });
        let (mut due, last) = (Vec::from_iter(due), self.last);
        let timeout = timeout.map(|timeout| Timestamp(self.now + timeout));
        let was_led = Upkeep::new(&mut *self, &due, timeout).run(&mut due, last);
        assert!(timeout.is_none_or(|timeout| self.now < timeout.0));
        self.last = LastCall { was_led, postponed_work: due.iter().any(Task::is_postponed) };
        for task in &due {
            let same = |old: &&mut Task| (&old.step, &old.subject) == (&task.step, &task.subject);
            *self.tasks.iter_mut().find(same).unwrap() = task.clone();
        }
        due
    }

    fn unfinished(&self) -> Vec<&str> {
        self.tasks.iter().filter(|task| !task.is_done).map(|task| task.subject.as_str()).collect()
    }
}

#[test]
fn a_backlog_is_worked_off_under_a_short_timeout_and_starves_no_step() {
    let mut site = Site::default();
    site.add("prune", "changes", 1_000_000, 5);
    site.add("learn", "needs most of a call", 1, 140 * MILLISECOND);
    site.add("replan", "endless", 1, ENDLESS);
    (0..300).for_each(|source| site.add("replan", source, 1, 10 * MILLISECOND));
    site.add("note", "alarms", 0, 0);
    let noted = |due: Vec<Task>| due.iter().any(|task| task.step == "note" && task.is_done);
    let calls: Vec<bool> = (0..250).map(|_| noted(site.maintain(Some(200 * MILLISECOND)))).collect();
    assert!(calls.windows(4).all(|calls| calls.contains(&true)));
    assert!(site.unfinished().iter().all(|&subject| subject == "endless" || subject == "alarms"));
}

#[test]
fn an_endless_task_is_reported_at_once_and_takes_little_of_the_time() {
    let mut site = Site::default();
    site.add("replan", "endless", 1, ENDLESS);
    site.add("replan", "sound", 1, MILLISECOND);
    let first = site.maintain(None);
    assert!(first[0].problem.is_some() && first[1].is_done);
    let (start, calls) = (site.now, 500);
    assert!((0..calls).all(|_| site.maintain(None)[0].problem.is_some()));
    let waited = calls * 300_000 * MILLISECOND;
    assert!(site.now - start - waited < waited / 7);

    site.work.values_mut().for_each(|work| work.each = MILLISECOND);
    assert_eq!(site.maintain(None)[0].problem, None);
}

#[test]
fn with_no_timeout_a_long_task_gets_its_time() {
    for (seconds, calls) in [(12, 1), (60, 2), (500, 20)] {
        let mut site = Site::default();
        site.add("learn", "large", 1, seconds * 1_000 * MILLISECOND);
        (0..9).for_each(|log| site.add("prune", log, 10, 5));
        (0..calls).for_each(|_| drop(site.maintain(None)));
        assert!(site.unfinished().is_empty(), "{seconds}");
    }
}
