//! Feeds that come in loads, judged as the `silence` alarm judges them.

use chrono::{Datelike, NaiveDate};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::model::monitor::alarms::episodes::Episodes;
use crate::model::monitor::alarms::feed::FeedHistory;
use crate::model::monitor::series::{DAY, HOUR, Series, Slot, WEEK, slot, start};
use crate::model::time::Timestamp;

/// Whether a day has a load.
type Calendar = fn(NaiveDate) -> bool;

fn is_business(day: NaiveDate) -> bool {
    day.weekday().number_from_monday() <= 5
}

fn business_days_before(day: NaiveDate) -> usize {
    (1..day.day()).filter(|&earlier| is_business(day.with_day(earlier).unwrap())).count()
}

fn is_last_business_day(day: NaiveDate) -> bool {
    is_business(day) && day.iter_days().skip(1).find(|&next| is_business(next)).unwrap().month() != day.month()
}

/// Each calendar, and within how many hours a missed load must be noticed once eight have come.
const CALENDARS: [(&str, Calendar, Slot); 13] = [
    ("daily", |_| true, 3),
    ("business days", is_business, 3),
    ("Monday, Wednesday, Friday", |day| [1, 3, 5].contains(&day.weekday().number_from_monday()), 6),
    ("every third day", |day| day.num_days_from_ce() % 3 == 0, 30),
    ("weekly", |day| day.weekday().number_from_monday() == 2, 27),
    ("fortnightly", |day| day.num_days_from_ce() % 14 == 0, 80),
    ("twice a month", |day| [1, 15].contains(&day.day()), 8 * 24),
    ("the first", |day| day.day() == 1, 7 * 24),
    ("month ends", |day| day.succ_opt().unwrap().day() == 1, 7 * 24),
    ("third business day", |day| is_business(day) && business_days_before(day) == 2, 6 * 24),
    ("last business day", is_last_business_day, 6 * 24),
    ("first Monday", |day| day.day() <= 7 && day.weekday().number_from_monday() == 1, 11 * 24),
    ("quarter ends", |day| day.month() % 3 == 0 && is_last_business_day(day), 10 * 24),
];

/// The first loads at 06:00, from some day of 2024 on.
fn loads(calendar: Calendar, first_day: usize, count: usize) -> Vec<Slot> {
    let days = NaiveDate::from_ymd_opt(2024, 1, 1).unwrap().iter_days().skip(first_day).filter(|&day| calendar(day));
    days.take(count).map(|day| slot(Timestamp::from_utc(day.and_hms_opt(6, 0, 0).unwrap().and_utc()))).collect()
}

fn history(changes: &[(Slot, f64)], now: Slot) -> FeedHistory {
    FeedHistory {
        first_seen: start(changes[0].0),
        last_change: changes.last().map(|last| start(last.0)),
        changes: Series::of_slots(changes.to_vec()),
        idle_slots: Vec::new(),
        since: start(now),
        episodes: Episodes::default(),
        at: start(now),
    }
}

fn problem(changes: &[(Slot, f64)], now: Slot) -> Option<String> {
    history(changes, now).health(Some(start(now - 1))).silence.map(|silence| silence.problem)
}

fn sized(loads: &[Slot], size: f64) -> Vec<(Slot, f64)> {
    loads.iter().map(|&load| (load, size)).collect()
}

/// How many loads found the alarm raised.
fn false_alarms(changes: &[(Slot, f64)]) -> usize {
    (1..changes.len()).filter(|&next| problem(&changes[..next], changes[next].0 - 1).is_some()).count()
}

#[test]
fn no_calendar_alarms_between_loads_from_the_first_on() {
    for (name, calendar, _) in CALENDARS {
        for first_day in (0..730).step_by(11) {
            for size in [3.0, 5_000.0] {
                assert_eq!(false_alarms(&sized(&loads(calendar, first_day, 14), size)), 0, "{name}, {first_day}");
            }
        }
    }
}

#[test]
fn a_missed_load_is_noticed_promptly() {
    for (name, calendar, hours) in CALENDARS {
        for first_day in (0..730).step_by(11) {
            let loads = loads(calendar, first_day, 10);
            for missed in 8..10 {
                let problem = problem(&sized(&loads[..missed], 3.0), loads[missed] + hours * HOUR);
                assert!(problem.is_some_and(|problem| problem.contains("is missing")), "{name}, {first_day}, {missed}");
            }
        }
    }
}

#[test]
fn the_third_monthly_load_is_already_missed_in_its_own_words() {
    let loads = loads(|day| day.day() == 1, 60, 3);
    assert_eq!(
        problem(&sized(&loads[..2], 50.0), loads[2] + 9 * DAY).unwrap(),
        "The load that was due at 2024-05-01 06:00 UTC is missing. Loads come every month, and the last was 39 days ago."
    );
}

#[test]
fn an_edit_by_hand_is_no_load_and_a_skipped_load_loosens_nothing() {
    let loads = loads(|day| day.day() == 1, 0, 8);
    let mut changes = sized(&[&loads[..3], &loads[4..7]].concat(), 500.0);
    changes.push((loads[7] - 9 * DAY, 1.0));
    assert!(
        problem(&changes, loads[7] + 5 * DAY)
            .unwrap()
            .ends_with("Only 1 change came since, where a load has about 500.")
    );
}

#[test]
fn a_load_may_take_hours_and_start_when_it_likes() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[8; 32]);
    let mut raised = 0;
    for (_, calendar, _) in CALENDARS {
        let late = |load: Slot| load + random.random_range(0..3 * HOUR);
        let starts: Vec<Slot> = loads(calendar, 0, 30).into_iter().map(late).collect();
        let changes: Vec<_> = starts.iter().flat_map(|&first| (first..first + 6).map(|slot| (slot, 200.0))).collect();
        raised += false_alarms(&changes);
    }
    assert!(raised <= 2, "{raised}");
}

#[test]
fn a_small_feed_that_ticks_in_office_hours_rests_at_night_and_is_missed_by_day() {
    for (tick, clocks) in [(1, -HOUR), (HOUR, -HOUR), (HOUR, HOUR)] {
        let is_open = |slot: &Slot| slot % WEEK >= 2 * DAY && (9 * HOUR..17 * HOUR).contains(&(slot % DAY));
        let ticks = (2 * DAY..4 * WEEK).step_by(tick as usize).filter(is_open);
        let changes = sized(&Vec::from_iter(ticks.map(|slot| if slot > 3 * WEEK { slot + clocks } else { slot })), 1.0);
        assert_eq!(false_alarms(&changes), 0, "{tick}, {clocks}");
        let monday = changes.partition_point(|change| change.0 < 2 * WEEK + 2 * DAY);
        assert!(problem(&changes[..monday], changes[monday].0 + 3 * HOUR).is_some(), "{tick}");
    }
    let hourly = sized(&Vec::from_iter((0..9 * DAY).step_by(HOUR as usize)), 1.0);
    assert!(problem(&hourly, 9 * DAY + 2 * HOUR).is_some());
}

#[test]
fn a_feed_that_has_never_paused_is_missed_within_an_hour_even_on_its_first_day() {
    for hours in [12, 30, 20 * 24] {
        let changes = sized(&Vec::from_iter(0..hours * HOUR), 3.0);
        let silent = |slots| problem(&changes, hours * HOUR - 1 + slots).is_some();
        assert_eq!([silent(2), silent(HOUR)], [false, true], "{hours}");
    }
}

#[test]
fn changes_at_random_times_seldom_alarm() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[8; 32]);
    for mean in [2, HOUR * 3, DAY, WEEK] {
        let mut raised = 0;
        for _ in 0..10 {
            let mut now = 0;
            let next = |_| {
                now += 1 - (mean as f64 * random.random_range(1e-9..1.0_f64).ln()) as Slot;
                (now, 1.0)
            };
            raised += false_alarms(&Vec::from_iter((0..100).map(next)));
        }
        assert!(raised <= 12, "{raised} of 1,000 at {mean}");
    }
}

#[test]
fn a_late_load_between_two_checks_is_remembered() {
    let mut loads = loads(|_| true, 0, 12);
    loads[11] += 9 * HOUR;
    let passed = history(&sized(&loads, 3.0), loads[11] + HOUR).passed_silences(start(loads[11] - 20 * HOUR));
    let periods = Vec::from_iter(passed.iter().map(|silence| (silence.symptom.since, silence.open.end)));
    assert_eq!(periods, [(start(loads[10] + DAY), start(loads[11]))]);
}
