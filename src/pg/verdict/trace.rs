//! Works out a row's layout from where its columns come from, or failing that from their names.

use std::cell::RefCell;

use super::layout::{Derived, Layout, Mapping, USUAL_NAMES, Usual};
use crate::model::error::Result;
use crate::pg::guard::column::Column;
use crate::pg::guard::lookup::guard_of;
use crate::pg::shards;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::invalidation;
use crate::pg::sys::origin::{Origin, TableScan, Traceable};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Shape;
use crate::pg::sys::snapshot::{ReadSnapshot, scan};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::{Table, of_row_type};

const GUARDED_DESCENDANTS: &str = "
    WITH RECURSIVE line (guarded, ancestor) AS (
        SELECT target::oid, target::oid FROM freshness.guard_claim
        UNION SELECT guarded, inhparent FROM line JOIN pg_inherits ON inhrelid = ancestor)
    SELECT guarded FROM line WHERE ancestor = $1 AND guarded <> $1";

const UNGUARDED_TABLE_WITH: &str = "
    SELECT FROM unnest($1, $2) wanted (name, type)
    JOIN pg_attribute a ON (a.attname, a.atttypid) = (wanted.name::name, wanted.type)
    JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p', 'f')
    WHERE NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgfoid = 'freshness.guard_row'::regproc)
    GROUP BY c.oid HAVING count(*) = cardinality($1) LIMIT 1";

/// A composite type, and the modifier that tells anonymous ones apart.
pub type RowType = (Oid, i32);

pub struct Traced {
    pub layout: Layout,
    /// Whether its key is as a live scan of one guarded table gives it. If not, anyone may have made it up.
    pub is_from_table: bool,
    /// The tables that this rests on.
    pub tables: Vec<Oid>,
}

/// The layout of a row that is handed over as a value.
pub fn of_value(row_type: RowType, shape: Shape<'_>) -> Result<Layout> {
    of_type(row_type.0)?.map_or_else(|| guess(row_type, shape), |traced| Ok(traced.layout))
}

/// `None` unless it is the row type of a table, or of a view that can be traced.
pub fn of_type(row_type: Oid) -> Result<Option<Traced>> {
    let relation = of_row_type(row_type).map(Table::open).transpose()?;
    let Some(relation) = relation.filter(|relation| relation.kind() != b'c') else { return Ok(None) };
    match Mapping::whole(&relation)? {
        Some(whole) => Ok(Some(Traced { layout: Layout::Guarded(whole), is_from_table: false, tables: Vec::new() })),
        None => follow(relation.shape(), &mut &relation),
    }
}

/// Follows a row's times to the tables that they are from. `None` if they may be from anywhere.
pub fn follow(shape: Shape<'_>, row: &mut impl Traceable) -> Result<Option<Traced>> {
    let mut trail = Trail { shape, origins: (0..shape.len()).map(|column| row.origins(column)).collect() };
    let observed_at = trail.observed_at()?;
    let times: Vec<&Origin> = observed_at.iter().chain(trail.named(USUAL_NAMES[1])).collect();
    if times.contains(&&Origin::Unknown) {
        return Ok(None);
    }
    let mut scans: Vec<TableScan> = Vec::new();
    for origin in times {
        if let Origin::Column(scan, _) | Origin::Computed(scan) = origin
            && !scans.contains(scan)
        {
            scans.push(scan.clone());
        }
    }

    let (mut suspects, mut may_be_unguarded) = (Vec::<Mapping>::new(), observed_at.contains(&Origin::Made));
    let mut is_from_table = scans.iter().all(|scan| scan.is_live);
    for scan in &scans {
        let table = Table::open(scan.table)?;
        let guarded = if let Some(guard) = guard_of(&table)? {
            let identity = guard.key.iter().chain(&guard.source);
            trail.add_missing(row, scan, identity.chain(guard.patches.as_ref().map(|patches| &patches.column)));
            is_from_table &= !(scan.with_children && table.has_child_tables());
            vec![scan.table]
        } else {
            may_be_unguarded = true;
            guarded_descendants(&table, scan)?
        };
        for guarded in guarded {
            if let Some(suspect) = trail.mapping(scan, &table, &Table::open(guarded)?)? {
                add_suspect(&mut suspects, suspect);
            }
        }
    }

    let mut tables: Vec<Oid> = scans.iter().map(|scan| scan.table).collect();
    tables.extend(suspects.iter().map(|suspect| suspect.table));
    let only = suspects.first().filter(|_| suspects.len() == 1 && !may_be_unguarded);
    let is_from_table = is_from_table && only.is_some_and(|only| trail.has_own_key(only, &scans));
    let layout = match only {
        Some(only) if only.is_complete(is_from_table) && trail.adds_nothing(only, &scans)? => {
            Layout::Guarded(only.clone())
        }
        _ => derived(Derived { usual: Usual::find(shape)?, suspects, may_be_unguarded, is_guess: false })?,
    };
    Ok(Some(Traced { layout, is_from_table, tables }))
}

/// A row's columns, with the origins of each.
struct Trail<'a> {
    shape: Shape<'a>,
    origins: Vec<Vec<Origin>>,
}

impl Trail<'_> {
    /// The origins of any columns of this name.
    fn named(&self, name: &str) -> impl Iterator<Item = &Origin> {
        self.shape.columns().filter(move |&place| self.shape.name(place) == name).flat_map(|place| &self.origins[place])
    }

    /// The origins of its `observed_at`. It may go by the name that it has in its guarded table.
    fn observed_at(&self) -> Result<Vec<Origin>> {
        if self.shape.find(USUAL_NAMES[0]).is_some() {
            return Ok(self.named(USUAL_NAMES[0]).cloned().collect());
        }
        for origins in &self.origins {
            if let Some(Origin::Column(scan, column)) = origins.first()
                && guard_of(&Table::open(scan.table)?)?.is_some_and(|guard| guard.observed_at.index == *column)
            {
                return Ok(origins.clone());
            }
        }
        Ok(Vec::new())
    }

    /// Fetches those of these columns that a view left out, where the planner can still get at them.
    fn add_missing<'c>(
        &mut self,
        row: &mut impl Traceable,
        scan: &TableScan,
        wanted: impl Iterator<Item = &'c Column>,
    ) {
        let is_beside = |origins: &Vec<Origin>| matches!(&origins[..], [Origin::Column(own, _)] if own == scan);
        let Some(beside) = self.origins.iter().position(is_beside) else { return };
        for column in wanted {
            let origin = Origin::Column(scan.clone(), column.index);
            if !self.origins.iter().any(|origins| origins.contains(&origin)) && row.add_beside(beside, column.index) {
                self.origins.push(vec![origin]);
            }
        }
    }

    /// Where the row shows the columns of `guarded`, which is the table that was scanned or a child of it.
    fn mapping(&self, scan: &TableScan, scanned: &Table, guarded: &Table) -> Result<Option<Mapping>> {
        let Some(mut mapping) = Mapping::empty(guarded)? else { return Ok(None) };
        for (place, origins) in self.origins.iter().enumerate() {
            for origin in origins {
                // A UNION converts its branches' columns to one type.
                if let Origin::Column(own, column) = origin
                    && own == scan
                    && (place >= self.shape.len() || self.shape.type_oid(place) == scanned.shape().type_oid(*column))
                    && let Some(column) = guarded.shape().find(scanned.shape().name(*column))
                {
                    mapping.places[column].get_or_insert(place);
                }
            }
        }
        Ok(Some(mapping))
    }

    /// Whether its key and its source are those of one of these scans, whichever branch of a UNION the row is from.
    fn has_own_key(&self, mapping: &Mapping, scans: &[TableScan]) -> bool {
        mapping.guard.key.iter().chain(&mapping.guard.source).all(|column| {
            let is_own = |origin: &Origin| {
                matches!(origin, Origin::Column(scan, own) if *own == column.index && scans.contains(scan))
            };
            mapping.place(column).is_some_and(|place| self.origins[place].iter().all(is_own))
        })
    }

    /// Whether it has no time or tombstone of its own making, which its guard would overlook.
    fn adds_nothing(&self, mapping: &Mapping, scans: &[TableScan]) -> Result<bool> {
        let table = Table::open(mapping.table)?;
        Ok(USUAL_NAMES.into_iter().zip(mapping.roles()).all(|(name, role)| {
            self.named(name).all(|origin| match origin {
                Origin::Column(scan, column) => {
                    let has_role = role.is_some_and(|role| role.index == *column);
                    scans.contains(scan) && (has_role || table.shape().name(*column) == name)
                }
                other => *other == Origin::Null,
            })
        }))
    }
}

/// Branches of a UNION that show one table alike are one suspect, with the columns that all of them show.
fn add_suspect(suspects: &mut Vec<Mapping>, new: Mapping) {
    let is_alike = |other: &&mut Mapping| {
        other.table == new.table && new.guard.judged.iter().all(|column| other.place(column) == new.place(column))
    };
    let Some(other) = suspects.iter_mut().find(is_alike) else { return suspects.push(new) };
    for (place, own) in other.places.iter_mut().zip(new.places) {
        place.take_if(|place| Some(*place) != own);
    }
}

/// The guarded tables whose rows a scan of an unguarded parent gives too.
fn guarded_descendants(table: &Table, scan: &TableScan) -> Result<Vec<Oid>> {
    if !scan.with_children || !table.has_children() {
        return Ok(Vec::new());
    }
    as_extension_owner(|| Query::stable(GUARDED_DESCENDANTS).bind(table.oid()).map(|row| row.get(0)))
}

/// Nothing is learnt of a table that Citus distributes, and its rows cannot be looked up, so it is no suspect.
fn derived(mut derived: Derived) -> Result<Layout> {
    for suspect in std::mem::take(&mut derived.suspects) {
        if shards::is_sharded(suspect.table)? {
            derived.may_be_unguarded = true;
        } else {
            derived.suspects.push(suspect);
        }
    }
    Ok(if derived.suspects.is_empty() { Layout::Usual(derived.usual) } else { Layout::Derived(derived) })
}

/// A row that cannot be traced, such as a PL/pgSQL `record`, may be from any guarded table. But if an unguarded table
/// has all of its columns, only a guarded one that has them all too is suspected.
fn guess(row_type: RowType, shape: Shape<'_>) -> Result<Layout> {
    let (usual, mut tables) = (Usual::find(shape)?, Vec::<Oid>::new());
    scan(own_relation("guard_claim"), ReadSnapshot::Statement, |row| row.get("target").map(|oid| tables.push(oid)))?;
    let may_be_unguarded = tables.is_empty() || fits_unguarded_table(row_type, shape);
    let mut suspects = Vec::new();
    // A claim outlives its table, and a broken guard has an alarm of its own.
    for table in tables.into_iter().filter_map(|oid| Table::open(oid).ok()).filter(|one| !one.is_anothers_temporary()) {
        let Ok(Some(mut mapping)) = Mapping::empty(&table) else { continue };
        let is_explained = |name: &str| USUAL_NAMES.contains(&name) || table.shape().find(name).is_some();
        if !may_be_unguarded || shape.columns().all(|place| is_explained(shape.name(place))) {
            match_names(&mut mapping, shape);
            suspects.push(mapping);
        }
    }
    derived(Derived { usual, suspects, may_be_unguarded, is_guess: true })
}

/// Takes the row's columns for those of the same name and type, and its `observed_at` for the guard's.
fn match_names(mapping: &mut Mapping, shape: Shape<'_>) {
    let mut take = |column: &Column, name: &str| {
        let found = shape.find(name).filter(|&place| shape.type_oid(place) == column.kind.oid());
        mapping.places[column.index] = mapping.places[column.index].or(found);
    };
    mapping.guard.judged.iter().chain(&mapping.guard.values).for_each(|column| take(column, &column.name));
    take(&mapping.guard.observed_at, USUAL_NAMES[0]);
}

/// To find out is to search the catalog, so the answer is kept until some table is altered.
fn fits_unguarded_table(row_type: RowType, shape: Shape<'_>) -> bool {
    thread_local! {
        static KNOWN: RefCell<Vec<((u64, RowType), bool)>> = const { RefCell::new(Vec::new()) };
    }
    let asked = (invalidation::count(), row_type);
    if let Some(&(_, fits)) = KNOWN.with_borrow(|known| known.iter().find(|one| one.0 == asked).copied()).as_ref() {
        return fits;
    }
    let (names, types): (Vec<String>, Vec<Oid>) =
        shape.columns().map(|place| (shape.name(place).to_owned(), shape.type_oid(place))).unzip();
    let fits = as_extension_owner(|| Query::stable(UNGUARDED_TABLE_WITH).bind(names).bind(types).run()) > 0;
    KNOWN.with_borrow_mut(|known| {
        known.retain(|one| one.0.0 == asked.0);
        known.push((asked, fits));
    });
    fits
}
