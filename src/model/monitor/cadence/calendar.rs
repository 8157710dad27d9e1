//! The ways in which a load can keep its place in the month, such as "the first", "the last business day" or
//! "the second Tuesday". Days are those of UTC.

use chrono::{Datelike, Months, NaiveDate};

use crate::model::monitor::series::{DAY, Slot, start};

/// Which days of the month are counted.
#[derive(Clone, Copy, Debug)]
enum Counted {
    All,
    Business,
    SameWeekday,
}

/// The same place, some months later.
#[derive(Clone, Copy, Debug)]
pub struct PlaceInMonth {
    months: u32,
    counted: Counted,
    from_end: bool,
}

impl PlaceInMonth {
    /// Every way to keep a place across this many months.
    pub fn all(months: u32) -> impl Iterator<Item = Self> {
        let counts = [Counted::All, Counted::Business, Counted::SameWeekday];
        counts.into_iter().flat_map(move |counted| [false, true].map(|from_end| Self { months, counted, from_end }))
    }

    /// When the load after one at `last` is due. A month that is too short for the place gives its nearest.
    pub fn after(self, last: Slot) -> Option<Slot> {
        let day = start(last).to_utc()?.date_naive();
        let place = self.days(day, day)?.into_iter().take_while(|&other| other != day).count();
        let days = self.days(day.checked_add_months(Months::new(self.months))?, day)?;
        Some(last + (*days.get(place).or(days.last())? - day).num_days() * DAY)
    }

    /// The days that count in the month of `within`, in the order of counting. The load's own day always does.
    fn days(self, within: NaiveDate, load: NaiveDate) -> Option<Vec<NaiveDate>> {
        let counts = |day: &NaiveDate| match self.counted {
            Counted::All => true,
            Counted::Business => day.weekday().number_from_monday() <= 5 || *day == load,
            Counted::SameWeekday => day.weekday() == load.weekday(),
        };
        let month = within.with_day(1)?.iter_days().take_while(|day| day.month() == within.month());
        let mut days: Vec<_> = month.filter(counts).collect();
        if self.from_end {
            days.reverse();
        }
        Some(days)
    }
}
