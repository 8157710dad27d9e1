//! Listings. Pages are kept until the last has come, and then they are promoted together, as one snapshot.

use super::mapping::{Mapping, look, no_values};
use super::pages::{self, Pages};
use super::request::{Finding, Request};
use super::target::Target;
use super::trigger::take_changes;
use crate::model::endpoint::progress::Progress;
use crate::model::endpoint::url;
use crate::model::error::{Kind, Result};
use crate::model::guard::outcome::OutcomeCounts;
use crate::model::guard::settings::Absent;
use crate::model::queue::http::StatusKind;
use crate::model::time::Timestamp;
use crate::pg::guard::ingest::write_looks;
use crate::pg::guard::snapshot::promote_objects;
use crate::pg::sys::jsonb::{Container, Json, JsonPath};
use crate::pg::sys::memory::{Memory, Scratch};

/// What became of a page.
enum Turned {
    /// It has this many rows, and there is another.
    Staged(usize),
    /// With its outcomes, and whether any value changed.
    Promoted(OutcomeCounts, bool),
    /// Nothing was deleted, for this cause. The rows that came had these outcomes.
    Refused(OutcomeCounts, String),
}

/// Takes in one page that has content, or a 304 for a listing of one page.
pub fn write(memory: Memory<'_>, target: &Target<'_>, request: &mut Request<'_>, at: Timestamp) -> Result<()> {
    let mut progress = request.progress.clone();
    let turned = match target.attempt(|| turn(memory, target, request, &mut progress, at)) {
        Ok(turned) => turned,
        Err(problem) => {
            request.spoil(problem);
            return Ok(());
        }
    };
    if progress.pages > 1 || matches!(turned, Turned::Staged(_)) {
        // A page's validator says nothing of the other pages.
        (request.response.answer.etag, request.response.answer.last_modified) = (None, None);
        request.held[0].item.forget_validators();
    }
    match turned {
        Turned::Staged(rows) => {
            request.goes_on = true;
            request.count("staged", rows as i64);
        }
        Turned::Promoted(outcomes, changed) => {
            outcomes.entries().for_each(|(outcome, count)| request.count_written(Some(outcome), changed, count));
            request.held[0].finding = Finding::Live { changed };
            if progress.pages as i32 != target.endpoint.pages {
                target.endpoint.try_update(&[("pages", &(progress.pages as i32))])?;
            }
        }
        Turned::Refused(outcomes, cause) => {
            outcomes.entries().for_each(|(outcome, count)| request.count(outcome.name(), count));
            request.count("refused", 1);
            request.spoil(format!("the listing was refused: {cause}"));
            // The same listing would come again, and what was kept for a 304 is now out of date.
            request.held[0].item.forget_validators();
            request.response.answer.outcome = StatusKind::Rejected;
            request.is_own_fault = true;
        }
    }
    request.progress = progress;
    Ok(())
}

fn turn(
    memory: Memory<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    progress: &mut Progress,
    at: Timestamp,
) -> Result<Turned> {
    let (pages, item, answer) = (Pages::open()?, request.lead(), &request.response.answer);
    let (mut cursor, number, url) = (pages.cursor()?, progress.pages, request.url(target.endpoint));
    let (rows, next) = if answer.outcome == StatusKind::NotModified {
        let lost = || Kind::NotInPrerequisiteState.error("a 304 came for content that was not kept");
        (Pages::read(memory, &mut cursor, item, 0)?.ok_or_else(lost)?.0, None)
    } else {
        read_page(memory, target, request, &url)?
    };
    let count = rows.objects("rows")?.len();
    let linked = request.response.headers.next_link().filter(|_| target.endpoint.next_page.is_none());
    // Some sources end by giving the same cursor again, with no rows.
    let next =
        next.or(linked.map(str::to_owned)).filter(|next| count > 0 || url::resolve(&url, next).as_ref() != Some(&url));
    let as_of = progress.add_page(request.asked_at, request.produced_at);
    if let Some(next) = next {
        progress.turn_page(&url, &next)?;
        pages.save(memory, &mut cursor, item, number, (rows, request.produced_at))?;
        return Ok(Turned::Staged(count));
    }

    let each_page = |take: &mut dyn FnMut(Memory<'_>, &[Container<'_>]) -> Result<()>| {
        let (mut cursor, mut scratch) = (pages.cursor()?, Scratch::new());
        (0..=number).try_for_each(|page| {
            scratch.run(|memory| {
                let kept = if page < number {
                    Pages::read(memory, &mut cursor, item, page)?
                } else {
                    Some((rows, request.produced_at))
                };
                let lost = || Kind::NotInPrerequisiteState.error(format!("page {} was not kept", page + 1));
                let (rows, produced_at) = kept.ok_or_else(lost)?;
                let looks =
                    rows.objects("rows")?.into_iter().map(|row| look(memory, target, row.members(), None, produced_at));
                take(memory, &looks.collect::<Result<Vec<_>>>()?)
            })
        })
    };
    let turned = promote(memory, target, as_of, at, &each_page)?;
    if number > 0 || answer.outcome == StatusKind::Content && matches!(turned, Turned::Promoted(..)) {
        pages::forget("endpoint_page", item.class_id, item.id)?;
        if number == 0 && answer.etag.or(answer.last_modified).is_some() {
            pages.save(memory, &mut pages.cursor()?, item, 0, (rows, request.produced_at))?;
        }
    }
    Ok(turned)
}

/// A body's rows, and the link that its cursor stands for.
fn read_page<'m>(
    memory: Memory<'m>,
    target: &Target<'_>,
    request: &Request<'_>,
    url: &str,
) -> Result<(Json<'m>, Option<String>)> {
    let (endpoint, mut mapping) = (target.endpoint, Mapping::new(memory, target));
    let body = mapping.parse(memory, request.response.content()?)?;
    let (found, mut rows) = (mapping.rows(memory, body)?, Vec::new());
    let mut has_any = found.is_empty();
    for (number, row) in (1..).zip(found) {
        let members = mapping.members(memory, number, row)?;
        // Under patches such a row still keeps its key alive, and changes nothing.
        if !mapping.has_values(row, &members) && target.guard.settings.absent != Absent::Keep {
            return Err(no_values(number));
        }
        has_any |= mapping.has_values(row, &members);
        rows.push(Json::object(memory, members));
    }
    if !has_any {
        return Err(no_values(1));
    }
    let cursor = endpoint.next_page.as_deref().map(|path| JsonPath::parse(memory, path));
    let cursor =
        cursor.and_then(|path| path.find(memory, body).pop()).filter(|cursor| !matches!(cursor, Json::Bool(false)));
    if matches!(cursor, Some(Json::Object(_) | Json::Array(_))) {
        return Err(Kind::InvalidParameter.error("next_page finds an object or an array, not a URL or a cursor"));
    }
    let cursor = cursor.and_then(Json::unquoted).filter(|cursor| !cursor.is_empty());
    let link = cursor.map(|cursor| match &endpoint.page_parameter {
        Some(name) => url::with_parameter(url, name, &cursor),
        None => cursor.into_owned(),
    });
    Ok((Json::array(memory, rows), link))
}

/// Gives a callback the rows of each page in turn.
type EachPage<'f> = dyn Fn(&mut dyn FnMut(Memory<'_>, &[Container<'_>]) -> Result<()>) -> Result<()> + 'f;

/// Writes a whole listing. One that is older than the source's last snapshot, as another endpoint's or a cached copy
/// may be, cannot say what is gone, so its rows are written as plain looks.
fn promote(
    memory: Memory<'_>,
    target: &Target<'_>,
    as_of: Timestamp,
    at: Timestamp,
    each_page: &EachPage<'_>,
) -> Result<Turned> {
    let Target { endpoint, table, guard, .. } = target;
    let promoted = |counts| Turned::Promoted(counts, !take_changes().is_empty());
    let as_looks = || -> Result<OutcomeCounts> {
        let mut counts = OutcomeCounts::default();
        each_page(&mut |memory, rows| {
            write_looks(memory, table, guard, rows, at)?.into_iter().flatten().for_each(|outcome| counts.add(outcome));
            Ok(())
        })?;
        Ok(counts)
    };
    if guard.horizon(&endpoint.source_value)? > Some(as_of) {
        return as_looks().map(promoted);
    }
    let source = guard.source.as_ref().map(|_| endpoint.source_value.as_str());
    let rows = |take: &mut dyn FnMut(Container<'_>) -> Result<()>| {
        each_page(&mut |_, rows| rows.iter().try_for_each(|&row| take(row)))
    };
    let result = promote_objects(memory, table, guard, as_of, source, endpoint.max_change, at, &rows)?;
    // A doubt about deletes is no reason to let the other rows go stale.
    result.map(promoted).or_else(|cause| Ok(Turned::Refused(as_looks()?, cause)))
}
