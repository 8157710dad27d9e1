//! A guard's harms, resolved against its columns: what verdicts, audits, endpoints and the learner ask of them.

use super::store::BucketId;
use crate::model::error::Result;
use crate::model::guard::entry::{self, Cell};
use crate::model::rate::harm::Harm;
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::rate::learner::harm_curve::{HarmCurve, KNOT_CHANGES};
use crate::model::rate::learner::harm_trials::{Move, Rule};
use crate::model::rate::learner::risk::Risk;
use crate::model::rate::learner::{KeyHasher, bucket_number};
use crate::model::verdict::name_map::fold;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::log_reader::LoggedWrite;
use crate::pg::sys::cursor::Cursor;
use crate::pg::sys::datum::IntoDatum;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Row;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Family;

/// All of one guard's harms. A rule whose column is no longer a numeric feed column is left out.
#[derive(Clone, Default)]
pub struct Harms(Vec<ClassHarm>);

/// What makes one field class wrong for one decision: a harmful move of a column that has a rule, or any change of
/// one that has none.
#[derive(Clone)]
pub struct ClassHarm {
    class: usize,
    decision: String,
    pub rules: Vec<ColumnHarm>,
    others: Vec<Column>,
}

#[derive(Clone)]
pub struct ColumnHarm {
    pub column: Column,
    pub harm: Harm,
    id: u64,
}

impl Harms {
    /// As the active snapshot has them.
    pub fn of(guard: &Guard) -> Result<Self> {
        Self::read(guard, Table::own("harm_entry")?.stable_cursor("harm_entry_pkey", 1)?)
    }

    /// As a new statement would see them.
    pub(super) fn latest(guard: &Guard) -> Result<Self> {
        Self::read(guard, Table::own("harm_entry")?.cursor("harm_entry_pkey", 1)?)
    }

    fn read(guard: &Guard, entries: Cursor<'_>) -> Result<Self> {
        let read = |row: Row<'_>| -> Result<(String, String, Harm)> {
            let harm = Harm::new(row.get("harm")?, row.get("threshold")?, row.get("margin")?)?;
            Ok((row.get("column")?, row.get("decision")?, harm))
        };
        let entries = entries.map(&[&guard.id()], read)?;
        let mut decisions: Vec<&str> = entries.iter().map(|(_, decision, _)| decision.as_str()).collect();
        decisions.sort_unstable();
        decisions.dedup();
        let mut all = Vec::new();
        for decision in decisions {
            let harm_of = |column: &Column| {
                let entry = entries.iter().find(|entry| entry.0 == column.name && entry.1 == decision);
                entry.map(|entry| entry.2).filter(|_| is_numeric(column))
            };
            let classes = guard.classes.iter().enumerate();
            all.extend(classes.filter_map(|(class, (_, columns))| ClassHarm::new(class, decision, columns, harm_of)));
        }
        Ok(Self(all))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The columns that have a rule, each once.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        let mut columns: Vec<&Column> = self.0.iter().flat_map(|one| &one.rules).map(|rule| &rule.column).collect();
        columns.sort_by(|one, other| one.name.cmp(&other.name));
        columns.dedup_by_key(|column| column.index);
        columns.into_iter()
    }

    /// For the class at this place among the guard's. `None` if any change hurts.
    pub fn get(&self, class: usize, decision: &str) -> Option<&ClassHarm> {
        let of_class = || self.0.iter().filter(|one| one.class == class);
        of_class().find(|one| one.decision == decision).or_else(|| {
            let folded = of_class().next().map(|_| fold(decision))?;
            of_class().find(|one| one.decision == folded)
        })
    }

    /// The rules of one class for one decision.
    pub fn to_apply(&self, class: usize, decision: &str) -> LearntHarms<'_> {
        LearntHarms(self.get(class, decision).into_iter().flat_map(ClassHarm::each_rule).collect())
    }

    /// What the learner must learn for each class. Decisions that have the same rule share it.
    pub fn to_learn(&self, classes: usize) -> Vec<LearntHarms<'_>> {
        let of_class = |class| {
            let harms = self.0.iter().filter(|one| one.class == class);
            let mut rules: Vec<_> = harms.flat_map(ClassHarm::each_rule).collect();
            rules.sort_by_key(|(rule, _)| rule.id);
            rules.dedup_by_key(|(rule, _)| rule.id);
            LearntHarms(rules)
        };
        (0..classes).map(of_class).collect()
    }
}

impl ClassHarm {
    /// `None` if none of the class's `columns` has a harm.
    fn new(
        class: usize,
        decision: &str,
        columns: &[Column],
        harm_of: impl Fn(&Column) -> Option<Harm>,
    ) -> Option<Self> {
        let others: Vec<Column> = columns.iter().filter(|column| harm_of(column).is_none()).cloned().collect();
        let rule = |column: &Column| {
            let harm = harm_of(column)?;
            let numbers = [harm.threshold.unwrap_or(f64::NAN), harm.margin].map(f64::to_le_bytes);
            let names = [column].into_iter().chain(&others).map(|column| column.name.as_str());
            let start = KeyHasher::new().write(numbers.as_flattened()).write(harm.direction.name().as_bytes());
            let id = names.fold(start, |id, name| id.write(&[0]).write(name.as_bytes())).finish() as u64;
            Some(ColumnHarm { column: column.clone(), harm, id })
        };
        let rules: Vec<ColumnHarm> = columns.iter().filter_map(rule).collect();
        (!rules.is_empty()).then(|| Self { class, decision: decision.to_owned(), rules, others })
    }

    fn each_rule(&self) -> impl Iterator<Item = (&ColumnHarm, &[Column])> {
        self.rules.iter().map(|rule| (rule, self.others.as_slice()))
    }

    /// The risk of a row, given its present values.
    #[inline]
    pub fn risk<'f, 'a>(&self, forecast: &'f Forecast, outlook: Outlook, row: &impl Columns<'a>) -> Result<Risk<'f>> {
        let mut harm = None::<HarmCurve>;
        for rule in &self.rules {
            let curve = forecast.harm_curve(rule.rule(), outlook, rule.value(row)?.unwrap_or(f64::NAN));
            harm = Some(harm.map_or(curve, |harm| harm.or(curve)));
        }
        Ok(Risk { forecast, outlook, harm: harm.unwrap_or_default() })
    }

    /// Whether a live row that holds some values is wrong, given the actual ones. Each is an object of its columns.
    pub fn hurts_json(&self, held: Json<'_>, actual: Json<'_>) -> bool {
        let hurts = |rule: &ColumnHarm| rule.harm.hurts(number_in(held, &rule.column), number_in(actual, &rule.column));
        self.rules.iter().any(hurts) || differ(&self.others, held, actual)
    }
}

impl ColumnHarm {
    fn rule(&self) -> Rule {
        Rule { id: self.id, harm: self.harm }
    }

    /// Its column's value in a row.
    #[inline]
    pub fn value<'a>(&self, row: &impl Columns<'a>) -> Result<Option<f64>> {
        Ok(self.column.kind.float(row.get(&self.column)))
    }
}

/// The rules that one class is learnt for, each with the class's columns of which any change hurts.
pub struct LearntHarms<'h>(Vec<(&'h ColumnHarm, &'h [Column])>);

impl LearntHarms<'_> {
    pub fn rules(&self) -> Vec<Rule> {
        self.0.iter().map(|(rule, _)| rule.rule()).collect()
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.0.iter().map(|(rule, _)| &rule.column)
    }

    /// A row's value for each rule.
    pub fn values<'a>(&self, row: &impl Columns<'a>) -> Result<Vec<f64>> {
        self.0.iter().map(|(rule, _)| Ok(rule.value(row)?.unwrap_or(f64::NAN))).collect()
    }

    /// What a logged change did, for each rule.
    pub fn moves(&self, write: &LoggedWrite, change: &entry::Change) -> Vec<Move> {
        let names = write.layout.class_of(change).map_or(&[][..], |(_, names)| names);
        let each = |&(rule, others): &(&ColumnHarm, &[Column])| {
            let place = |column| place_in(names, column, others.iter().chain([&rule.column]));
            let number = |cells: &[Cell], place: usize| cells.get(place).and_then(Cell::number).unwrap_or(f64::NAN);
            let values = place(&rule.column).map(|place| (number(&change.old, place), number(&change.new, place)));
            // An entry that cannot be read is taken to have hurt.
            let differs = |column| place(column).is_none_or(|place| change.old.get(place) != change.new.get(place));
            Move { values, others: values.is_none() || others.iter().any(differs) }
        };
        self.0.iter().map(each).collect()
    }
}

/// Where a log entry with these names has one of a class's `columns`. If just one name has gone, it was renamed.
fn place_in<'c>(names: &[String], column: &Column, columns: impl Iterator<Item = &'c Column> + Clone) -> Option<usize> {
    names.iter().position(|name| *name == column.name).or_else(|| {
        let mut gone = (0..names.len()).filter(|&place| columns.clone().all(|column| column.name != names[place]));
        gone.next().filter(|_| gone.next().is_none() && columns.clone().count() == names.len())
    })
}

/// The harm of a decision for whole rows of one source: a row is wrong if any of some classes is.
pub struct EndpointHarm<'g> {
    guard: &'g Guard,
    /// Empty if any change hurts.
    classes: Vec<(BucketId, Forecast, Option<ClassHarm>)>,
}

impl<'g> EndpointHarm<'g> {
    pub fn load(guard: &'g Guard, source: &str, classes: &[usize], decision: &str) -> Result<Self> {
        let (harms, mut learnt) = (Harms::of(guard)?, Vec::new());
        if classes.iter().any(|&class| harms.get(class, decision).is_some()) {
            for &class in classes {
                let id = BucketId { guard_id: guard.id(), bucket: bucket_number(source, &guard.classes[class].0) };
                let Some((forecast, ..)) = id.stable_forecast()? else {
                    return Ok(Self { guard, classes: Vec::new() });
                };
                learnt.push((id, forecast, harms.get(class, decision).cloned()));
            }
        }
        Ok(Self { guard, classes: learnt })
    }

    /// Whether every row has the default curve.
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    /// How many of the row's coming changes will hurt. Each class has its share of them.
    pub fn curve<'a>(&self, row: &impl Columns<'a>) -> Result<HarmCurve> {
        if self.is_empty() {
            return Ok(HarmCurve::default());
        }
        let (key_hash, mut parts) = (self.guard.key_hash(row)?, Vec::new());
        for (id, forecast, harm) in &self.classes {
            let outlook = id.stable_outlook(key_hash)?.unwrap_or_else(|| forecast.newcomer());
            let risk = harm.as_ref().map_or(Ok(forecast.risk(outlook)), |harm| harm.risk(forecast, outlook, row))?;
            parts.push((f64::from(outlook.rate) * forecast.likeliest.usual(), risk.harm));
        }
        let total: f64 = parts.iter().map(|(rate, _)| rate).sum();
        let harmful =
            |knot: usize| parts.iter().map(|(rate, harm)| harm.harmful(KNOT_CHANGES[knot] * rate / total)).sum();
        Ok(HarmCurve::through(harmful))
    }
}

/// Whether a harm can be set on it.
pub fn is_numeric(column: &Column) -> bool {
    matches!(column.kind.family(), Family::Integer | Family::Numeric)
        || [f64::type_oid(), pgrx::pg_sys::FLOAT4OID].contains(&column.kind.without_domain().oid())
}

fn member<'a>(values: Json<'a>, column: &Column) -> Option<Json<'a>> {
    if let Json::Object(values) = values { values.get(&column.name) } else { None }
}

/// NaN and the infinities are strings in JSON.
fn number_in(values: Json<'_>, column: &Column) -> Option<f64> {
    member(values, column)?.unquoted().map(|text| text.parse().unwrap_or(f64::NAN))
}

/// Whether two objects differ in any of these columns. 1.0 is 1.00.
pub(super) fn differ(columns: &[Column], one: Json<'_>, other: Json<'_>) -> bool {
    let spelling = |values: Json<'_>, column: &Column| match member(values, column).unwrap_or(Json::Null) {
        Json::Number(number) => {
            let text = number.text();
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        }
        other => other.text(),
    };
    columns.iter().any(|column| spelling(one, column) != spelling(other, column))
}
