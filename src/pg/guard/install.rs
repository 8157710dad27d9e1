//! `guard` and `unguard`.

use std::collections::BTreeMap;

use pgrx::pg_extern;

use super::column::Column;
use super::constraints::Constraints;
use super::layout::{Guard, no_unique_key};
use super::rowless::Rowless;
use super::{claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::guard::settings::{Absent, CLASS_VERSIONS, FORMAT, Settings, parse_fields};
use crate::pg::rate::set_harm::follow_renames;
use crate::pg::shards;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::{random_id, wall_time};
use crate::pg::sys::call::{NotNull, Text};
use crate::pg::sys::datum::{Name, Oid};
use crate::pg::sys::error::{SqlResult, notice, raise};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

#[pg_extern(sql = false)]
#[expect(clippy::too_many_arguments, reason = "the SQL signature")]
fn guard(
    target: NotNull<Oid>,
    version: Option<Text>,
    source_column: Option<Text>,
    fields: Option<Json<'_>>,
    polled: Option<bool>,
    key: Option<Elements<Name>>,
    epoch: Option<Text>,
    observed_at: Option<Text>,
    source_as_of: Option<Text>,
    valid_until: Option<Text>,
    tombstone: Option<Text>,
    log_changes: Option<bool>,
    absent: Option<Text>,
    local: Option<Elements<Name>>,
    time_zone: Option<Text>,
) -> SqlResult<()> {
    let table = Table::open(target.0)?;
    require_owner(&table)?;
    Query::volatile("SELECT freshness_internal.check_guardable($1)").bind(target.0).run();

    let named = |name: Option<String>, usual: &str| {
        Some(name.unwrap_or_else(|| usual.to_owned())).filter(|name| !name.is_empty())
    };
    let if_present =
        |name, usual| named(name, usual).filter(|name| name != usual || table.shape().find(name).is_some());
    let version = version.map(String::from).unwrap_or_else(|| "source_version".to_owned());
    let observed_at = observed_at.map(String::from).unwrap_or_else(|| "observed_at".to_owned());
    let lacked = [(source_as_of, "source_as_of"), (valid_until, "valid_until")].into_iter();
    let lacked = lacked.filter(|(name, usual)| {
        name.as_deref().is_none_or(|name| name == *usual) && table.shape().find(usual).is_none()
    });
    let mut settings = Settings {
        lacked: lacked.map(|(_, usual)| usual.to_owned()).collect(),
        absent: absent.as_deref().map(Absent::named).transpose()?.unwrap_or_default(),
        time_zone: time_zone.as_deref().map(TimeZone::named).transpose()?.map(TimeZone::name),
        format: FORMAT,
        id: random_id(),
        since: wall_time().0,
        key: key
            .map(Vec::from)
            .map_or_else(|| primary_key(&table), |names| Ok(names.into_iter().map(|name| name.0).collect()))?,
        polled: polled.unwrap_or(false) || version == observed_at,
        version,
        observed_at,
        epoch: named(epoch.map(String::from), ""),
        source_column: named(source_column.map(String::from), ""),
        source_as_of: if_present(source_as_of.map(String::from), "source_as_of"),
        valid_until: if_present(valid_until.map(String::from), "valid_until"),
        tombstone: named(tombstone.map(String::from), "tombstoned"),
        fields: fields.map(|fields| parse_fields(&fields.text())).transpose()?.unwrap_or_default(),
        late_classes: BTreeMap::new(),
        local: None,
        log_changes: log_changes.unwrap_or(true),
        types: BTreeMap::new(),
    };
    settings.check_roles()?;
    let local = local_columns(&table, &settings, local.map(Vec::from).unwrap_or_default())?;
    if fields.is_none() {
        settings.local = Some(local);
        settings.fields = Guard::resolve(&table, settings.clone())?.field_names();
    }
    let type_of = |(role, name): (&str, &str)| Ok((name.to_owned(), Column::find(&table, name, role)?.kind.name()));
    settings.types = settings.columns().map(type_of).collect::<Result<_>>()?;

    let mut guard = Guard::resolve(&table, settings)?;
    take_over(&table, &mut guard)?;
    if let Some(problem) = shards::problem(target.0, guard.id())? {
        let hint = problem.report().hint.clone().unwrap_or_default();
        raise(Kind::Unsupported.error(format!("cannot guard \"{}\": {problem}", table.name())).hint(hint));
    }
    claim::make(guard.id(), target.0, false);
    let settings = guard.settings.to_json();
    if fields.is_none() {
        notice(&describe(&table, &guard));
    }
    drop(table);
    Query::volatile("SELECT freshness_internal.create_guard_triggers($1, $2)").bind(target.0).bind(settings).run();
    as_extension_owner(|| Query::volatile("SELECT freshness_internal.note_guarded_names($1)").bind(target.0).run());
    Ok(())
}

/// What the guard took each column for, since a wrong guess shows only much later.
fn describe(table: &Table, guard: &Guard) -> String {
    let names = |columns: &[Column]| columns.iter().map(Column::sql_name).collect::<Vec<_>>().join(", ");
    let class = |(class, columns): &(String, Vec<Column>)| match &columns[..] {
        [only] if only.name == *class => names(columns),
        _ => format!("{class} ({})", names(columns)),
    };
    let roles = guard.settings.roles().filter(|&(role, _)| !["key", CLASS_VERSIONS].contains(&role));
    let roles = roles.map(|(role, name)| if role == name { role.to_owned() } else { format!("{role} {name}") });
    let parts = [
        ("key", names(&guard.key)),
        ("bookkeeping", roles.collect::<Vec<_>>().join(", ")),
        ("feed columns", guard.classes.iter().map(class).collect::<Vec<_>>().join(", ")),
        ("local columns", names(&guard.local)),
    ];
    let part = |(name, list): (&str, String)| format!("{name}: {}", if list.is_empty() { "none" } else { &list });
    format!("guarding \"{}\"; {}", table.name(), parts.map(part).join("; "))
}

/// Keeps the records of the guard that the table already has, or had until its trigger was dropped.
fn take_over(table: &Table, guard: &mut Guard) -> Result<()> {
    let sql = "SELECT guard_id FROM freshness.guard_claim WHERE target = $1";
    let Some(id) = as_extension_owner(|| Query::volatile(sql).bind(table.oid()).first(|row| row.get(0)))? else {
        return Ok(());
    };
    guard.settings.id = id;
    let old = lookup::settings_of(table).ok().flatten().filter(|old| old.id == id);
    let sql = "SELECT FROM freshness_internal.with_partitions($1) part JOIN pg_trigger t ON t.tgrelid = part
               WHERE t.tgfoid = 'freshness.guard_row'::regproc AND t.tgenabled NOT IN ('O', 'A')";
    let was_on = old.is_some() && as_extension_owner(|| Query::volatile(sql).bind(table.oid()).run()) == 0;
    let mut old = old.unwrap_or_else(|| guard.settings.clone());
    if old.absent == Absent::Keep && guard.patches.is_none() && table.shape().find(CLASS_VERSIONS).is_some() {
        return Err(Kind::NotInPrerequisiteState
            .error(format!("the guard on \"{}\" takes patches, and would forget each class's age", table.name()))
            .hint(format!(
                "Pass absent => 'keep' again. To stop taking patches, drop column {CLASS_VERSIONS} first."
            )));
    }
    // A column that is gone was renamed. One that is still there has lost its role to another.
    let is_gone = |column: &str| table.shape().find(column).is_none();
    let renamed = |(old, new): (&String, &String)| old == new || is_gone(old);

    // The log goes on only if it missed nothing, and its keys still name the rows.
    let key_types =
        |settings: &Settings| settings.key.iter().map(|name| settings.types.get(name).cloned()).collect::<Vec<_>>();
    let same_key =
        key_types(&old) == key_types(&guard.settings) && old.key.iter().zip(&guard.settings.key).all(renamed);
    old.log_changes &= was_on && same_key;
    let fresh_classes = guard.settings.continue_log(&old, is_gone);

    let new = &guard.settings;
    let ordering = |settings: &Settings| -> Vec<String> {
        settings.key.iter().chain(&settings.epoch).chain([&settings.version]).cloned().collect()
    };
    let is_time =
        |settings: &Settings| settings.types.get(&settings.version).is_some_and(|name| name.starts_with("timestamp"));
    let (before, after) = (ordering(&old), ordering(new));
    let same = old.key.len() == new.key.len()
        && before.len() == after.len()
        && before.iter().zip(&after).all(renamed)
        && is_time(&old) == is_time(new);
    if !same && Rowless::any(guard)? {
        return Err(Kind::NotInPrerequisiteState
            .error(format!("cannot change the key or the version of the guard on \"{}\"", table.name()))
            .detail("It keeps tombstones of purged or unseen keys under the old ones.")
            .hint("Call freshness.unguard() first, which forgets them."));
    }
    follow_renames(table, id, old.columns().map(|(_, column)| column.to_owned()).collect());
    // Rates are filed under the key's spelling.
    let outdated = (old.key == new.key).then_some(fresh_classes);
    as_extension_owner(|| {
        Query::volatile("SELECT freshness_internal.forget_rates($1, $2)").bind(id).bind(outdated).run()
    });
    if same && old.key != new.key {
        let query = Query::volatile("SELECT freshness_internal.rename_keys($1, $2, $3)")
            .bind(id)
            .bind(old.key)
            .bind(new.key.clone());
        as_extension_owner(|| query.run());
    }
    Ok(())
}

fn primary_key(table: &Table) -> Result<Vec<String>> {
    let index =
        table.unique_indexes().into_iter().find(|index| index.is_primary()).ok_or_else(|| no_unique_key(table))?;
    Ok(index.columns().iter().map(|&column| table.shape().name(column).to_owned()).collect())
}

/// The columns that are no feed columns although `fields` is left out: those named, and the table's own numbering.
fn local_columns(table: &Table, settings: &Settings, named: Vec<Name>) -> Result<Vec<String>> {
    let mut local = Constraints::of(table.oid(), Vec::new(), Vec::new())?.surrogates;
    for Name(name) in named {
        Column::find(table, &name, "local")?;
        if let Some((role, _)) = settings.columns().find(|&(_, column)| column == name) {
            let error = Kind::InvalidParameter.error(format!("column \"{name}\" is named by both {role} and local"));
            return Err(error.hint("Give each column one role."));
        }
        local.push(name);
    }
    Ok(local)
}

/// Drops the triggers, and forgets the guard's records. Tombstones stay in the table as ordinary rows.
#[pg_extern(sql = false)]
fn unguard(target: NotNull<Oid>) -> SqlResult<()> {
    require_owner(&Table::open(target.0)?)?;
    super::pending::flush();
    Query::volatile("SELECT freshness_internal.drop_guard_triggers($1)").bind(target.0).run();
    if shards::is_distributed(target.0)? {
        as_extension_owner(|| Query::volatile("SELECT freshness_internal.forget_elsewhere($1)").bind(target.0).run());
    }
    as_extension_owner(|| Query::volatile("SELECT freshness_internal.forget_guarded_names($1)").bind(target.0).run());
    let sql = "SELECT freshness_internal.forget_guard(guard_id) FROM freshness.guard_claim WHERE target = $1";
    as_extension_owner(|| Query::volatile(sql).bind(target.0).run());
    Ok(())
}

pub fn require_owner(table: &Table) -> Result<()> {
    if table.is_owned() {
        return Ok(());
    }
    Err(Kind::InsufficientPrivilege
        .error(format!("must be owner of table \"{}\"", table.name()))
        .hint("Run this as the table's owner."))
}
