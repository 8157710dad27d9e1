//! Learning a field class's rhythm: workers file the gaps between polls, and `replan` tallies them by the week.

use std::collections::BTreeMap;

use super::source::Source;
use crate::model::error::Result;
use crate::model::queue::gaps::Gap;
use crate::model::queue::spread::Draws;
use crate::model::rate::local_time::WEEK;
use crate::model::rate::profile::Profile;
use crate::model::rate::tally::Tally;
use crate::model::summary::Merge;
use crate::model::time::Timestamp;
use crate::pg::sys::backend;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::{Built, Stored};

/// The rhythm is learnt from two half-lives, but from no fewer or more weeks than these.
const WEEKS: (i64, i64) = (3, 26);

const SAVE_TALLY: &str = "
    INSERT INTO freshness.queue_tally VALUES ($1, $2, $3) ON CONFLICT (class_id, week) DO UPDATE SET tally = excluded.tally";

/// Leaves gaps for the next replan; unless there has been none for a week, so that they cannot pile up.
pub fn file_gaps(source: &Source, class_id: i32, gaps: &[u8], at: Timestamp) -> Result<()> {
    if !gaps.is_empty() && at - source.planned_at.unwrap_or(source.set_at) < WEEK {
        Heap::open("queue_gap")?.insert(&[("class_id", &class_id), ("gaps", &gaps)]);
    }
    Ok(())
}

/// Tallies the gaps that are waiting, drops old weeks, and returns the rhythm; `None` if nothing is known of it.
pub fn learn(source: &Source, class_id: i32, at: Timestamp) -> Result<Option<Profile>> {
    let zone = source.zone.name();
    let (empty, mut weeks) = (Tally::new(&zone), BTreeMap::new());
    Query::volatile("SELECT week, tally FROM freshness.queue_tally WHERE class_id = $1").bind(class_id).map(|row| {
        let tally = Tally(row.get::<Stored<'_, Tally>>(1)?.to_vec());
        // What was tallied in another time zone is of no use.
        if tally.zone_words() == empty.zone_words() {
            weeks.insert(row.get::<i64>(0)?, (tally, false));
        }
        Ok(())
    })?;

    let kept = (2 * (source.settings.half_life.0 / WEEK.0)).clamp(WEEKS.0, WEEKS.1);
    let profile = profile_of(&weeks)?.unwrap_or_else(|| Profile::flat(&zone));
    let mut draws = Draws::new(class_id.into(), at.0);
    let waiting = Query::volatile("DELETE FROM freshness.queue_gap WHERE class_id = $1 RETURNING gaps").bind(class_id);
    waiting.stream(100, |rows| {
        for row in rows {
            for gap in Gap::decode(row.get(0)?) {
                backend::check_for_interrupts();
                let (tally, touched) =
                    weeks.entry(gap.until.0.div_euclid(WEEK.0)).or_insert_with(|| (empty.clone(), true));
                *touched = true;
                gap.add_to(tally, &profile, &source.zone, &mut draws)?;
                if weeks.len() as i64 > kept + 1 {
                    weeks.pop_first();
                }
            }
        }
        Ok(())
    })?;

    let newest = weeks.keys().next_back().copied().unwrap_or(0);
    weeks.retain(|&week, _| week >= newest - kept);
    let prune = Query::volatile("DELETE FROM freshness.queue_tally WHERE class_id = $1 AND week <> ALL ($2)");
    prune.bind(class_id).bind(weeks.keys().copied().collect::<Vec<_>>()).run();
    for (&week, (tally, _)) in weeks.iter().filter(|(_, (_, touched))| *touched) {
        Query::volatile(SAVE_TALLY).bind(class_id).bind(week).bind(Built::<Tally>::new(tally.0.clone())).run();
    }
    profile_of(&weeks)
}

/// The rhythm that all the weeks show together.
fn profile_of(weeks: &BTreeMap<i64, (Tally, bool)>) -> Result<Option<Profile>> {
    let mut total = <Tally>::default();
    weeks.values().try_for_each(|(tally, _)| <Tally>::merge(&mut total.0, &tally.0))?;
    Ok(total.profile())
}
