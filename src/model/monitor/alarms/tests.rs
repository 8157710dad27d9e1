//! A story for each rule. Hour 0 is a Saturday's midnight.

use super::audits::{AuditCounts, check_findings};
use super::episodes::{Episode, Episodes};
use super::feed::FeedHistory;
use super::levels::Level;
use super::maintenance::{LastRun, Postponed};
use super::queue::{Backlog, Outage, check_304s, check_leases};
use super::snapshots::{Delay, check_size};
use super::*;
use crate::model::monitor::series::Series;

fn hour(number: i64) -> Timestamp {
    Timestamp(0) + hours(number)
}

fn day(number: i64) -> Timestamp {
    hour(24 * number)
}

fn since(symptom: Option<Symptom>) -> Option<Timestamp> {
    symptom.map(|symptom| symptom.since)
}

fn episodes(periods: &[(Timestamp, Timestamp)]) -> Episodes {
    Episodes(periods.iter().map(|&(since, cleared_at)| Episode { since, raised_at: since, cleared_at }).collect())
}

/// A feed that brought `changes` in each of the hours before `end`.
fn feed(changes: f64, end: i64, at: Timestamp) -> FeedHistory {
    FeedHistory {
        first_seen: hour(0),
        last_change: (end > 0).then(|| hour(end - 1)),
        changes: Series::new((0..end).map(|number| (hour(number), changes))),
        idle_slots: Vec::new(),
        since: at,
        episodes: Episodes::default(),
        at,
    }
}

#[test]
fn only_long_and_open_episodes_are_left_out_of_the_baseline() {
    let all = episodes(&[(day(1), day(2)), (day(3), day(5)), (day(8), Timestamp::INFINITY)]);
    assert_eq!(Vec::from_iter(all.incidents(day(9))), [day(3)..day(5), day(8)..day(9)]);
    assert_eq!(all.open(day(9)).map(|open| open.since), Some(day(8)));
    assert_eq!(all.last_cleared(day(4)), Some(day(2)));
}

#[test]
fn a_feed_that_never_started_is_silent_without_a_baseline() {
    let state = |end, at| feed(50.0, end, hour(at)).health(None).state;
    assert_eq!([state(0, 24), state(0, 25)], ["learning", "silent"]);
    assert_ne!(state(8, 91), "silent", "a weekend's rest after the first day");
    assert_eq!(since(feed(50.0, 8, hour(92)).health(None).silence), Some(hour(7)));
    assert_eq!([state(1, 24 * 100), state(1, 24 * 101)], ["learning", "silent"], "one load may be a quarter's");
}

#[test]
fn a_stall_is_dated_from_its_start_and_a_long_one_from_the_last_change() {
    let end = 24 * 16;
    assert_eq!(feed(50.0, end, hour(end)).health(None).state, "alive");
    let stall = feed(50.0, end, hour(end + 3)).health(None).silence.unwrap();
    assert_eq!(stall.since, hour(end));
    assert_eq!(
        stall.problem,
        "0 changes in the last 60 min, where like times had about 50. The last change was 4 h ago."
    );
    assert_eq!(since(feed(50.0, end, day(200)).health(None).silence), Some(hour(end - 1)));
}

#[test]
fn a_day_of_confirmations_alarms_only_if_changes_are_usual() {
    let end = 24 * 16;
    assert_eq!(since(feed(50.0, end, day(17)).only_304s(10.0, 0.0)), Some(hour(end - 1)));
    assert_eq!(feed(50.0, end, day(17)).only_304s(9.0, 0.0), None);
    assert_eq!(feed(50.0, end, day(17)).only_304s(10.0, 1.0), None);
    assert_eq!(feed(0.25, end, day(17)).only_304s(10.0, 0.0), None);
}

#[test]
fn a_feeds_hours_start_when_it_did_and_end_with_the_last_whole_one() {
    let history = FeedHistory { since: day(-1), ..feed(50.0, 2, hour(3) + minutes(59)) };
    assert_eq!(Vec::from_iter(history.hours()), [(hour(0), 50.0, None), (hour(1), 50.0, None), (hour(2), 0.0, None)]);
}

#[test]
fn each_level_has_its_own_harmless_height_and_words() {
    let problem = |alarm, part| {
        let slots: Vec<_> = (0..=72).map(|at| (hour(at), if at > 70 { part } else { 0.0 }, 10_000.0)).collect();
        Level::of(alarm).unwrap().check(&slots, &Episodes::default(), hour(72)).map(|symptom| symptom.problem)
    };
    assert_eq!(
        problem("clamps", 100.0).unwrap(),
        "1.0% of the last hour's writes were dated in the future; 0.0% is usual."
    );
    assert_eq!(problem("stale_writes", 100.0), None);
    assert_eq!(problem("pipeline_lag", 590_000.0), None);
    assert_eq!(problem("pipeline_lag", 3e6).unwrap(), "Messages took 5 min to arrive in the last hour; 0 s is usual.");
    assert!(Level::of("silence").is_err());
}

#[test]
fn a_loss_alarms_until_an_audit_an_hour_later_has_none() {
    let audit = |at, losses| AuditCounts { first: at, last: at, samples: 10, losses, transforms: 0 };
    let found = check_findings(&[audit(hour(1), 2), audit(hour(1) + minutes(30), 0)]);
    let problem = "2 of 20 audited values missed an update that the stream has passed.".to_owned();
    assert_eq!(found, [Symptom { alarm: "loss", since: hour(1), problem }]);
    assert_eq!(check_findings(&[audit(hour(1), 2), audit(hour(2), 0)]), []);
}

#[test]
fn page_sizes_and_export_limits_are_round() {
    let is_round = |rows, live_rows| check_size(day(0), rows, live_rows).is_some();
    assert!([1000, 1023, 1024, 50_000, 65_535].iter().all(|&rows| is_round(rows, 0)));
    assert!([0, 512, 999, 1025, 1500].iter().all(|&rows| !is_round(rows, 2000)));
    assert!(is_round(250, 251) && !is_round(250, 250));
}

#[test]
fn a_snapshot_is_overdue_unless_last_week_had_the_same_pause() {
    let times = [13, 12, 11, 10, 9].map(day);
    let overdue = |at, last_week| since(Delay::find(&times, at).and_then(|delay| delay.check(last_week)));
    assert_eq!(overdue(day(14) + hours(12), None), None);
    assert_eq!(overdue(day(14) + hours(13), None), Some(day(14)));
    assert_eq!(overdue(day(15), Some(day(6)..day(7))), Some(day(14)));
    assert_eq!(overdue(day(16), Some(day(6)..day(9))), None, "a weekend");
    assert_eq!(overdue(day(16) + hours(7), Some(day(6)..day(9))), Some(day(14)));
    assert!(Delay::find(&times[..2], day(90)).is_none());
    let firsts_of_months = [121, 91, 60, 31, 0].map(day);
    assert_eq!([154, 159].map(|at| Delay::find(&firsts_of_months, day(at)).is_some()), [false, true]);
}

#[test]
fn a_run_of_304s_in_the_queue_is_routine_if_last_week_had_it_too() {
    assert_eq!(since(check_304s(day(7), 10, day(8))), Some(day(7)));
    assert_eq!([check_304s(day(7), 9, day(8)), check_304s(day(7), 99, hour(191))], [None, None]);
    let weekend = episodes(&[(day(0), day(2))]);
    assert!(is_routine("only_304s", false, day(7), &weekend, day(9) + hours(2)));
    assert!(!is_routine("only_304s", false, day(7), &weekend, day(9) + hours(3)));
    assert!(!is_routine("only_304s", true, day(7), &weekend, day(8)));
    assert!(!is_routine("breaker_open", false, day(7), &weekend, day(8)));
    assert!(!is_routine("only_304s", false, day(0), &episodes(&[(day(0), Timestamp::INFINITY)]), day(8)));
}

#[test]
fn the_drift_of_a_silent_feed_is_the_sources_problem() {
    assert_eq!([owner("drift", "policy", true), owner("drift", "policy", false)], ["source", "policy"]);
    assert_eq!(owner("loss", "pipeline", true), "pipeline");
}

#[test]
fn workers_have_stopped_only_if_they_could_have_claimed() {
    let idle = Backlog {
        due_at: Some(hour(1)),
        claimed_at: hour(0),
        open_since: None,
        set_at: hour(0),
        paused_until: None,
        max_interval: Span::DAY,
        cost: 1.0,
        requests_per_second: 10.0,
        requests_per_day: None,
        burst: 10.0,
        reserve: 0.0,
        tokens: 0.0,
        refilled_at: hour(0),
        day_ends_at: day(1),
        spent_today: 20.0,
        claimed_today: 20.0,
    };
    let stopped = |backlog: Backlog, at| since(backlog.check(hour(at)));
    assert_eq!([stopped(idle, 2), stopped(idle, 3)], [None, Some(hour(1))]);
    assert_eq!(stopped(Backlog { max_interval: Span::MINUTE, ..idle }, 2), Some(hour(1)));
    assert_eq!(stopped(Backlog { due_at: None, ..idle }, 30), None);
    assert_eq!(stopped(Backlog { paused_until: Some(hour(10)), ..idle }, 30), Some(hour(10)));
    assert_eq!(stopped(Backlog { requests_per_day: Some(20.0), ..idle }, 30), Some(day(1)));
    assert_eq!(stopped(Backlog { requests_per_second: 1.0 / 14_400.0, ..idle }, 30), Some(hour(4)));
    let open = Backlog { due_at: None, open_since: Some(hour(1)), ..idle };
    assert_eq!([stopped(open, 30), stopped(Backlog { claimed_at: hour(29), ..open }, 30)], [Some(hour(1)), None]);
}

#[test]
fn an_outage_tells_of_a_probe_that_nobody_sent() {
    let next_probe_at = Some(hour(1));
    let outage =
        Outage { since: hour(0), breaker: "open".into(), last_status: None, next_probe_at, paused_until: None };
    let tells = |outage: &Outage, at| outage.check(hour(at)).unwrap().problem.contains("No worker");
    assert!(!tells(&outage, 2) && tells(&outage, 3));
    assert!(!tells(&Outage { paused_until: Some(hour(2)), ..outage }, 3));
}

#[test]
fn leases_gaps_and_maintain_each_get_their_grace() {
    assert_eq!(check_leases(hour(0), hour(0) + minutes(9), hour(1)), None);
    assert_eq!(since(check_leases(hour(0), hour(0) + minutes(10), hour(1))), Some(hour(0)));

    let gaps = [(hour(1), 7, 7), (hour(0), i64::MIN, i64::MAX)];
    assert_eq!(stream::check(&gaps, hour(0)), None);
    assert!(stream::check(&gaps, hour(1)).unwrap().problem.contains(": 18446744073709551616,"));

    let run = |at| LastRun { at: hour(at), failures: Vec::new(), backlog: None };
    let check = |run| maintenance::check(Some(hour(0)), run, hour(9));
    assert_eq!(maintenance::check(None, None, hour(9)), None);
    assert_eq!([None, Some(run(8)), Some(run(7))].map(check).map(since), [Some(hour(0)), None, Some(hour(7))]);
    let failed = check(Some(LastRun { failures: vec!["prune".into(), "learn".into()], ..run(9) }));
    assert_eq!(failed.unwrap().problem, "maintain failed to prune; to learn.");
    let behind =
        |since| LastRun { backlog: Some(Postponed { since, tasks: 1, first: "prune changes".into() }), ..run(9) };
    assert_eq!([7, 5].map(|at| since(check(Some(behind(hour(at)))))), [None, Some(hour(5))]);
}
