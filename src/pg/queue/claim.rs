//! `claim`: handing out the tracked items that are due, or the one probe of an open breaker.

use pgrx::pg_extern;

use super::agenda::Lane;
use super::gate::Gate;
use super::items::Items;
use super::lease::{self, Leases, Pass};
use super::source::Source;
use crate::model::error::Result;
use crate::model::queue::item::ticket;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Rows;

#[pg_extern(sql = false)]
fn claim<'a>(
    call: Call<'a>,
    source: Text,
    max_items: NotNull<i32>,
    lease: Option<Span>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    let (source, lease) = (Source::named(&source)?, lease::check_terms("max_items", max_items.0, lease)?);
    let (mut rows, items) = (Rows::new(call), Items::open()?);
    Gate::with(&source, at, |gate, classes, at| {
        Leases::with(&source, classes, gate, &items, (at, lease), |leases| {
            let breaker = &leases.gate.breaker;
            if leases.gate.pause.until.is_some() || max_items.0 == 0 {
                Ok(())
            } else if breaker.is_closed() {
                hand_out(leases, Pass::Due(at), max_items.0, &mut rows).map(drop)
            } else if breaker.wants_probe(at) {
                probe(leases, lease, &mut rows)
            } else {
                Ok(())
            }
        })
    })?;
    Ok(rows)
}

/// Adds a row for each item that a pass takes, and returns how many.
fn hand_out(leases: &mut Leases<'_>, pass: Pass, most: i32, rows: &mut Rows<'_>) -> Result<i32> {
    let is_probe = !matches!(pass, Pass::Due(_));
    leases.pass(Lane::tracked(leases.source.id), pass, most, |item, class| {
        let (etag, last_modified) = item.validators();
        rows.push(&[&item.ticket(), &item.key, &class.name.as_str(), &etag, &last_modified, &is_probe]);
        Ok(())
    })
}

/// Hands out the source's own probe, or else one of its items.
fn probe(leases: &mut Leases<'_>, lease: Span, rows: &mut Rows<'_>) -> Result<()> {
    let Leases { source, classes, at, .. } = *leases;
    if let Some((key, field_class)) = &source.probe {
        let first_class = classes.iter().find(|class| !class.of_endpoint).map(|class| class.name.as_str());
        let field_class = field_class.as_deref().or(first_class);
        if leases.gate.claim(source, field_class.map_or(1.0, |name| source.cost(name))) {
            leases.gate.probes = leases.gate.probes.wrapping_add(1);
            let (ticket, none) = (-ticket(source.id.into(), leases.gate.probes), None::<&str>);
            leases.gate.breaker.send_probe(ticket, at, lease);
            rows.push(&[&ticket, &key.as_str(), &field_class, &none, &none, &true]);
        }
        return Ok(());
    }
    leases.gate.close_if_idle(source, classes, at);
    for pass in leases.probe_passes() {
        if hand_out(leases, pass, 1, rows)? > 0 {
            break;
        }
    }
    Ok(())
}
