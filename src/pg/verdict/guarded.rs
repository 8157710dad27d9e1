//! Adds what the database knows of a guarded row: a dispute, its feed's watermark and breaker, and its learnt risk.

use std::borrow::Cow;
use std::rc::Rc;

use super::knowledge::{Feed, Knowledge, Worst};
use super::layout::{Mapping, Usual};
use super::provenance::{Finder, Found, Provenance};
use super::reader::{Purpose, Reading, dates_of};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::names::EMPTY;
use crate::model::time::Timestamp;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::explanation::{HarmNote, Learning, Notes, Recognition};
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Observation;
use crate::pg::guard::column::Columns;
use crate::pg::guard::dispute;
use crate::pg::guard::layout::Guard;
use crate::pg::monitor::reads::StoredKey;
use crate::pg::rate::harm::{ClassHarm, ColumnHarm};
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::Memory;

/// A reader remembers this many field classes, and for each this many sources.
const RECENT_CLASSES: usize = 64;
const RECENT_FEEDS: usize = 8;

pub struct GuardedReader {
    pub mapping: Mapping,
    pub knowledge: Rc<Knowledge>,
    pub is_from_table: bool,
    usual: Option<Usual>,
    finder: Finder,
    classes: Vec<AskedClass>,
}

/// A field class as the caller spells it; with no name, the row as a whole.
struct AskedClass {
    name: Option<String>,
    /// Its place among the guard's.
    place: Option<usize>,
    feeds: Vec<Rc<Feed>>,
    /// The worst of the table, with the expected changes and the instant that it was found for.
    worst: Option<((f64, Timestamp), Worst)>,
}

impl GuardedReader {
    pub fn new(mapping: Mapping, is_from_table: bool, knowledge: fn(&Guard) -> Result<Rc<Knowledge>>) -> Result<Self> {
        let (knowledge, finder) = (knowledge(&mapping.guard)?, Finder::default());
        Ok(Self { usual: mapping.usual(), mapping, knowledge, is_from_table, finder, classes: Vec::new() })
    }

    #[inline(always)]
    pub fn read<'a>(
        &mut self,
        pick: impl Fn(usize) -> Value<'a>,
        purpose: Purpose<'_>,
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let seen = self.observe(&pick, purpose.field_class())?;
        if self.knowledge.is_empty && notes.is_none() {
            return Ok(seen.into());
        }
        let found = if self.knowledge.is_empty { Provenance::Stored.into() } else { self.find(&pick)? };
        self.inform(seen, pick, found, purpose, notes)
    }

    /// The row by its own columns alone.
    #[inline(always)]
    pub fn observe<'a>(&mut self, pick: impl Fn(usize) -> Value<'a>, field_class: Option<&str>) -> Result<Observation> {
        match &self.usual {
            Some(usual) => usual.observe(pick, None),
            None => self.observe_by_guard(&pick, field_class),
        }
    }

    #[inline(never)]
    fn observe_by_guard<'a>(
        &mut self,
        pick: &dyn Fn(usize) -> Value<'a>,
        field_class: Option<&str>,
    ) -> Result<Observation> {
        let class = self.class(field_class);
        let (guard, row) = (&*self.mapping.guard, self.mapping.row(pick));
        let dates = if guard.patches.is_some() {
            patch_dates(guard, &row, &self.classes[class])?
        } else {
            guard.dates(&row)?
        };
        let (valid_until, tombstoned) = (row.time(guard.valid_until.as_ref())?, !guard.is_live(&row)?);
        Ok(Observation { valid_until, tombstoned, ..Observation::of(dates) })
    }

    #[inline(always)]
    pub fn find<'a>(&mut self, pick: impl Fn(usize) -> Value<'a>) -> Result<Found> {
        if self.is_from_table {
            return Ok(Provenance::Stored.into());
        }
        self.finder.find(&self.mapping, &self.mapping.row(pick))
    }

    /// Adds what is known of the row's key.
    #[inline(always)]
    pub fn inform<'a>(
        &mut self,
        mut seen: Observation,
        pick: impl Fn(usize) -> Value<'a>,
        found: Found,
        purpose: Purpose<'_>,
        mut notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let class = self.class(purpose.field_class());
        if found.provenance == Provenance::Withheld {
            return Ok(self.withheld(seen, class, notes));
        }
        let unlearnt = self.unlearnt(class);
        let (guard, knowledge, class) = (&*self.mapping.guard, &*self.knowledge, &mut self.classes[class]);
        let (row, place, is_stored) = (self.mapping.row(pick), class.place, found.provenance == Provenance::Stored);
        let harm = || match (purpose, place) {
            (Purpose::Verdict(question) | Purpose::VerdictAlone(question, _), Some(place))
                if !knowledge.harms.is_empty() =>
            {
                knowledge.harms.get(place, &question.decision)
            }
            _ => None,
        };
        if let Some(notes) = &mut notes {
            notes.recognition = if is_stored { Recognition::Stored } else { Recognition::Copy };
            notes.dates = dates_of(&seen);
            notes.harms = harm_notes(harm(), &self.mapping, &row)?;
        }
        if let Some(disputes) = knowledge.disputes.as_ref().filter(|_| class.name.is_some()) {
            let touches = |columns: &[String]| dispute::touches(guard, columns, place);
            seen.disputed = disputes.borrow_mut().with(&guard.key_text(&row)?, touches)?;
        }
        if !knowledge.has_feeds {
            return Ok(Reading { seen, learnt: unlearnt, is_down: false });
        }

        let source = match (found.source, &guard.source) {
            (Some(stored), _) => Cow::Owned(stored),
            (None, Some(column)) => column.source_text(row.get(column))?,
            (None, None) => Cow::Borrowed(EMPTY),
        };
        let feed = class.feed(knowledge, guard, &source)?;
        if let Some(vouched) = feed.vouched.filter(|_| is_stored) {
            vouched.apply(&mut seen, purpose.at());
        }
        let is_down = feed.down_since.is_some_and(|since| since <= purpose.at());
        if let Some(notes) = &mut notes {
            (notes.watermark, notes.down_since) = (feed.credit, feed.down_since);
        }
        let is_settled = seen.tombstoned && matches!(purpose, Purpose::VerdictAlone(..));
        let Some(bucket) = feed.bucket.as_ref().filter(|_| !is_settled) else {
            return Ok(Reading { seen, learnt: unlearnt, is_down });
        };

        let forecast = &bucket.forecast;
        let is_current = seen.as_of().is_none_or(|as_of| forecast.is_current(as_of));
        if let (Purpose::VerdictAlone(question, policy), Some(as_of)) = (purpose, seen.as_of())
            && let Some(peak_rate) = bucket.peak_rate.filter(|_| is_current && question.profile.is_none())
            && question.case(policy, unlearnt)?.is_young(peak_rate * forecast.clock.exposure(as_of, question.at))
        {
            return Ok(Reading { seen, learnt: Learnt::Young, is_down });
        }
        let own = bucket.outlook(guard.key_hash(&row)?)?;
        if let Some(notes) = notes {
            notes.learning = Some(Learning { made_at: forecast.made_at, is_current, has_history: own.is_some() });
        }
        let outlook = own.unwrap_or_else(|| forecast.newcomer());
        let learnt = match harm().filter(|harm| harm.rules.iter().all(|rule| self.mapping.has(&rule.column))) {
            _ if !is_current => unlearnt,
            Some(harm) => Learnt::Item(harm.risk(forecast, outlook, &row)?),
            None => Learnt::Item(forecast.risk(outlook)),
        };
        Ok(Reading { seen, learnt, is_down })
    }

    /// Adds the worst that is known of any row of the table. `changes` is the decision's tolerance.
    pub fn assume_worst(
        &mut self,
        mut seen: Observation,
        (field_class, changes, at): (&str, f64, Timestamp),
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let class = self.class(Some(field_class));
        if !self.finder.sees_all(&self.mapping)? {
            return Ok(self.withheld(seen, class, notes));
        }
        let (unlearnt, class) = (self.unlearnt(class), &mut self.classes[class]);
        class.worst.take_if(|known| known.0 != (changes, at));
        let (_, worst) = match &mut class.worst {
            Some(known) => known,
            none => none.insert(((changes, at), self.knowledge.worst(&self.mapping.guard, field_class, changes, at)?)),
        };
        let risk = worst.riskiest.as_ref().map(|(bucket, outlook)| bucket.forecast.risk(*outlook));
        if let Some(notes) = notes {
            (notes.recognition, notes.dates, notes.down_since) =
                (Recognition::Keyless, dates_of(&seen), worst.down_since);
        }
        seen.disputed = worst.is_disputed;
        let is_down = worst.down_since.is_some_and(|since| since <= at);
        Ok(Reading { seen, learnt: risk.map_or(unlearnt, Learnt::Item), is_down })
    }

    /// What is known of its key must not show, and without that the row cannot be called sure.
    fn withheld(&self, seen: Observation, class: usize, notes: Option<&mut Notes>) -> Reading<'static> {
        if let Some(notes) = notes {
            (notes.recognition, notes.dates) = (Recognition::Withheld, dates_of(&seen));
        }
        let seen = Observation { disputed: self.knowledge.may_worsen(), ..seen };
        Reading { seen, learnt: self.unlearnt(class), is_down: false }
    }

    /// The key of a row that is its table's own.
    pub fn key<'a, 'm>(
        &mut self,
        memory: Memory<'m>,
        pick: impl Fn(usize) -> Value<'a>,
    ) -> Result<Option<StoredKey<'m>>> {
        let Mapping { table, guard, .. } = &self.mapping.clone();
        let has_source = guard.source.as_ref().is_none_or(|source| self.mapping.has(source));
        let has_key = guard.key.iter().all(|column| !self.mapping.row(&pick).get(column).is_null());
        if !has_source || !has_key || self.find(&pick)?.provenance != Provenance::Stored {
            return Ok(None);
        }
        StoredKey::of(memory, *table, guard, &self.mapping.row(pick)).map(Some)
    }

    #[inline(always)]
    fn unlearnt(&self, class: usize) -> Learnt<'static> {
        let is_learnt = self.knowledge.run.is_some() && self.classes[class].place.is_some();
        if is_learnt { Learnt::Elsewhere } else { Learnt::Nothing }
    }

    /// The place of a class among those that have been asked for.
    #[inline(always)]
    fn class(&mut self, name: Option<&str>) -> usize {
        self.classes.iter().position(|class| class.name.as_deref() == name).unwrap_or_else(|| self.add_class(name))
    }

    #[inline(never)]
    fn add_class(&mut self, name: Option<&str>) -> usize {
        let place = name.and_then(|name| class_place(&self.mapping.guard, name));
        self.classes.truncate(RECENT_CLASSES - 1);
        self.classes.push(AskedClass { name: name.map(String::from), place, feeds: Vec::new(), worst: None });
        self.classes.len() - 1
    }
}

impl AskedClass {
    #[inline(always)]
    fn feed(&mut self, knowledge: &Knowledge, guard: &Guard, source: &str) -> Result<&Feed> {
        let place = match self.feeds.iter().position(|feed| guard.source.is_none() || feed.source == source) {
            Some(place) => place,
            None => {
                self.feeds.truncate(RECENT_FEEDS - 1);
                self.feeds.push(knowledge.feed(guard, source, self.name.as_deref())?);
                self.feeds.len() - 1
            }
        };
        Ok(&self.feeds[place])
    }
}

/// The place among the guard's of the class of this name, in any case.
pub fn class_place(guard: &Guard, name: &str) -> Option<usize> {
    let folded = fold(name);
    guard.classes.iter().position(|(class, _)| *class == folded)
}

/// A class that the guard does not have could mean any column, so it is as old as the oldest, sent or not.
fn patch_dates<'a>(guard: &Guard, row: &impl Columns<'a>, class: &AskedClass) -> Result<Dates> {
    if let Some(place) = class.place {
        return guard.class_dates(row, place);
    }
    let all = (0..guard.classes.len()).map(|class| guard.class_dates(row, class)).collect::<Result<Vec<_>>>()?;
    let counted = all.into_iter().filter(|dates| class.name.is_some() || dates.observed_at.is_some());
    Ok(counted.min_by_key(|dates| dates.as_of()).unwrap_or_default())
}

fn harm_notes<'a>(harm: Option<&ClassHarm>, mapping: &Mapping, row: &impl Columns<'a>) -> Result<Vec<HarmNote>> {
    let note = |ColumnHarm { column, harm, .. }: &ColumnHarm| {
        let value = column.kind.portable_text(row.get(column))?.unwrap_or("null".to_owned());
        Ok(HarmNote {
            column: column.name.clone(),
            harm: harm.to_string(),
            value: mapping.has(column).then_some(value),
        })
    };
    harm.iter().flat_map(|harm| &harm.rules).map(note).collect()
}
