//! Brings the queue into line with the notes. It never waits for an item: a key that is busy keeps its notes.

use std::collections::BTreeMap;

use super::definition::Endpoint;
use super::notes::{News, Note};
use super::pages;
use super::target::Target;
use crate::model::error::Result;
use crate::model::queue::item::QueueItem;
use crate::model::queue::overdue;
use crate::model::queue::rules::Rules;
use crate::model::rate::learner::evidence::Event;
use crate::model::time::Timestamp;
use crate::pg::queue::agenda::wake;
use crate::pg::queue::items::{self, Items};
use crate::pg::queue::report::GateReport;
use crate::pg::queue::settle::Settlement;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::datum::Value;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;

/// New items are due at once, in the order given.
const TRACK: &str = "
    WITH inserted AS (
        INSERT INTO freshness.queue_item (source_id, class_id, weight, due_at, of_endpoint, key, key_hash)
        SELECT $1, $2, 1, $3, true, k.* FROM unnest($4, $5) k ON CONFLICT DO NOTHING RETURNING item_id
    )
    INSERT INTO freshness.queue_agenda (due_at, item_id, source_id, lane) SELECT $3, item_id, $1, $2 FROM inserted";

/// One key's notes, oldest first, each with its row if it is stored.
pub type KeyNotes<'m> = Vec<(Note, Option<Row<'m>>)>;

/// Applies the first `most` notes, those that ask for a poll before the rest. Returns how many it took.
pub fn follow_notes(most: usize, at: Timestamp) -> Result<i64> {
    let table = Heap::open("endpoint_note")?;
    Scratch::new().run(|memory| {
        let mut cursor = table.cursor("endpoint_note_pkey", 0)?;
        cursor.seek(&[]);
        let mut by_class = BTreeMap::<i32, BTreeMap<String, KeyNotes<'_>>>::new();
        for row in std::iter::from_fn(|| cursor.next(memory)).take(most) {
            let note = Note::read(row)?;
            by_class
                .entry(row.get("class_id")?)
                .or_default()
                .entry(note.key.clone())
                .or_default()
                .push((note, Some(row)));
        }
        let mut taken = 0;
        let mut take = |row: Row<'_>| table.try_delete(row).then(|| taken += 1).is_some();
        for (class_id, by_key) in by_class {
            let mut keys: Vec<_> = by_key.into_values().collect();
            match Endpoint::of_class(class_id)? {
                Some(endpoint) => {
                    keys.iter_mut()
                        .for_each(|notes| notes.sort_by_key(|(_, row)| row.and_then(|row| row.get::<i64>("id").ok())));
                    follow(memory, &endpoint, keys, at, &mut take)?;
                }
                None => keys.into_iter().flatten().filter_map(|(_, row)| row).for_each(|row| _ = take(row)),
            }
        }
        Ok(taken)
    })
}

/// Applies notes that were never stored.
pub fn follow_at_once(endpoint: &Endpoint, notes: Vec<Note>, at: Timestamp) -> Result<()> {
    let keys = notes.into_iter().map(|note| vec![(note, None)]).collect();
    Scratch::new().run(|memory| follow(memory, endpoint, keys, at, &mut |_| true))
}

/// `take` removes a stored note, unless another call has it. That call then also gets the key's later notes.
fn follow(
    memory: Memory<'_>,
    endpoint: &Endpoint,
    keys: Vec<KeyNotes<'_>>,
    at: Timestamp,
    take: &mut dyn FnMut(Row<'_>) -> bool,
) -> Result<()> {
    let items = Items::open()?;
    let mut follower =
        Follower { endpoint, settlement: Settlement::new(&items), hurried_until: endpoint.hurried_until, at };
    let (mut known, mut new, mut by_key) = (Vec::new(), Vec::new(), items.by_key()?);
    let mut going = Vec::new();
    for notes in keys {
        let key = [endpoint.class_id.into(), Value::text(memory, &notes[0].0.key)];
        let locked = by_key.lock(memory, &key, false, |_| Ok(true))?;
        let must_wait = match locked {
            // Its request may be for other keys too.
            Locked::Yes(row) if notes.iter().any(|(note, _)| note.news == News::Gone) => {
                !row.value("claimed_at").is_null() && row.get::<Timestamp>("due_at")? > at
            }
            _ => matches!(locked, Locked::Busy),
        };
        let taken = notes.into_iter().take_while(|(_, row)| !must_wait && row.is_none_or(&mut *take));
        let mut notes: Vec<Note> = taken.map(|(note, _)| note).collect();
        let gone = notes.iter().rposition(|note| note.news == News::Gone);
        // What came before the row went is of no account, and a read alone brings no row.
        notes.drain(..gone.map_or(0, |place| place + 1));
        let is_there = notes.iter().any(|note| !matches!(note.news, News::Overdue { .. }));
        match locked {
            Locked::Yes(row) if gone.is_some() && !is_there => going.push(row),
            Locked::Yes(row) if !notes.is_empty() => known.push((row, notes)),
            Locked::No if is_there && endpoint.can_ask_for(&notes[0].key) => new.push(notes),
            _ => {}
        }
    }
    let_go_unless_live(&items, endpoint, &going, at)?;
    if !new.is_empty() {
        follower.track(&new)?;
        let mut by_key = items.by_key()?;
        for mut notes in new {
            // This endpoint has yet to be asked for it, however new the row is.
            notes.retain(|note| !matches!(note.news, News::Came(_)));
            let Some(first) = notes.first() else { continue };
            let key = [endpoint.class_id.into(), Value::text(memory, &first.key)];
            if let Locked::Yes(row) = by_key.lock(memory, &key, false, |_| Ok(true))? {
                known.push((row, notes));
            }
        }
    }
    follower.apply(known)?;
    if follower.hurried_until != endpoint.hurried_until {
        endpoint.try_update(&[("hurried_until", &follower.hurried_until)])?;
    }
    follower.settlement.finish()
}

/// The endpoint's own answer may have revived a row since it went, and that leaves no note.
fn let_go_unless_live(items: &Items, endpoint: &Endpoint, going: &[Row<'_>], at: Timestamp) -> Result<()> {
    if going.is_empty() {
        return Ok(());
    }
    let keys = going.iter().map(|row| row.get("key")).collect::<Result<Vec<&str>>>()?;
    let find = |target: Target<'_>| target.attempt(|| target.live_rows(keys.into_iter(), |_| Ok(()))).ok();
    let mut live = Target::try_open(endpoint).ok().flatten().and_then(find).unwrap_or_default().into_iter();
    going.iter().filter(|_| live.next().flatten().is_none()).try_for_each(|&row| let_go(items, row, at))
}

/// Takes a locked item off the queue, with all that is kept of its answers.
pub fn let_go(items: &Items, row: Row<'_>, at: Timestamp) -> Result<()> {
    let (class_id, item_id) = (row.get("class_id")?, row.get("item_id")?);
    items.delete(row);
    pages::forget("endpoint_page", class_id, item_id)?;
    pages::forget("endpoint_failure", class_id, item_id)?;
    GateReport::file_count(row.get("source_id")?, class_id, -1, at)
}

struct Follower<'a> {
    endpoint: &'a Endpoint,
    settlement: Settlement<'a>,
    hurried_until: Timestamp,
    at: Timestamp,
}

impl Follower<'_> {
    fn track(&self, new: &[Vec<Note>]) -> Result<()> {
        let Endpoint { source_id, class_id, .. } = *self.endpoint;
        let keys: Vec<&str> = new.iter().map(|notes| notes[0].key.as_str()).collect();
        let hashes: Vec<Option<i64>> = new.iter().map(|notes| notes.iter().find_map(|note| note.key_hash)).collect();
        let query = Query::volatile(TRACK).bind(source_id).bind(class_id).bind(self.at).bind(keys).bind(hashes);
        GateReport::file_count(source_id, class_id, as_extension_owner(|| query.run()) as i64, self.at)?;
        wake(class_id, self.at, Some(Timestamp::NEG_INFINITY))
    }

    /// Changes each locked item by its notes.
    fn apply(&mut self, known: Vec<(Row<'_>, Vec<Note>)>) -> Result<()> {
        if known.is_empty() {
            return Ok(());
        }
        let has_changed =
            |notes: &[Note]| notes.iter().any(|note| matches!(note.news, News::Seen { changed: true, .. }));
        let changed = known.iter().filter(|(_, notes)| has_changed(notes)).map(|(_, notes)| notes[0].key.as_str());
        let target = Target::try_open(self.endpoint).ok().flatten().filter(|_| !self.endpoint.is_listing());
        let mut curves = target.map(|target| target.harm_curves(changed)).transpose()?.unwrap_or_default().into_iter();
        let (items, at) = (self.settlement.items, self.at);
        let mut entries = items.agenda.entries()?;
        for (row, notes) in known {
            let mut item = items::read(row)?;
            if has_changed(&notes) {
                item.history.harm = curves.next().flatten().unwrap_or(item.history.harm);
            }
            for note in notes {
                let hurried_until = &mut self.hurried_until;
                self.settlement.change(&mut item, at, |item, rules| heed(item, rules, note.news, hurried_until, at))?;
            }
            items.save_moved(&mut entries, row, item)?;
        }
        Ok(())
    }
}

fn heed(
    item: &mut QueueItem<'_>,
    rules: &Rules,
    news: News,
    hurried_until: &mut Timestamp,
    at: Timestamp,
) -> Option<Event> {
    match news {
        News::Requested(asked_at) => item.want(asked_at, at),
        News::Overdue { read_at, is_disputed } => {
            let due_at = item.hurried_at(&rules.settings, read_at, is_disputed);
            if let Some(due_at) = due_at.filter(|_| overdue::admit(rules, hurried_until, at)) {
                (item.wanted_at, item.due_at) = (Some(read_at.min(at)), item.due_at.min(due_at.max(read_at.min(at))));
            }
        }
        News::Came(Some(as_of)) => return item.count_look(rules, as_of, true),
        News::Seen { as_of: Some(as_of), changed } => return item.count_look(rules, as_of, changed),
        News::Came(None) | News::Seen { changed: true, .. } => item.forget_validators(),
        _ => {}
    }
    None
}
