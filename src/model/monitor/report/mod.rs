//! The report: one HTML page with its styles and pictures inside it, and no script.

mod charts;
mod html;

use serde::Deserialize;

use self::html::{Escaped, count, time};
use super::words::{counted, duration, percent};

/// Everything on the page. Times are Unix seconds and durations seconds.
#[derive(Deserialize)]
pub struct ReportPage {
    database: String,
    at: f64,
    period: f64,
    /// The mutes in force.
    #[serde(default)]
    mutes: usize,
    /// The queue's sources.
    #[serde(default)]
    sources: usize,
    alarms: Vec<AlarmRow>,
    feeds: Vec<FeedRow>,
    drift: Vec<Stratum>,
    ages: Vec<Reads>,
}

#[derive(Deserialize)]
struct AlarmRow {
    alarm: String,
    severity: String,
    subject: String,
    since: Option<f64>,
    problem: String,
    owner: String,
    advice: String,
}

#[derive(Deserialize)]
struct FeedRow {
    name: String,
    state: String,
    last_change: Option<f64>,
    hours: Vec<Hour>,
    wrong_over_promised: Option<f64>,
}

/// An hour's changes, beside those of like hours.
#[derive(Deserialize)]
struct Hour {
    at: f64,
    seen: f64,
    usual: Option<f64>,
}

#[derive(Deserialize)]
struct Stratum {
    name: String,
    stratum: String,
    samples: f64,
    rate: f64,
    low: f64,
    high: f64,
    expected: Option<f64>,
    exceeds: Option<bool>,
}

#[derive(Deserialize)]
struct Reads {
    name: String,
    samples: f64,
    p50: Option<f64>,
    p99: Option<f64>,
    /// The tightest and the loosest budget that the reads had.
    budgets: (f64, f64),
    violation_rate: f64,
    /// From, to and count.
    bars: Vec<(f64, f64, f64)>,
}

/// A section shows this many entries. They come worst first, and the views have the rest.
const MOST_SHOWN: usize = 60;

impl ReportPage {
    /// The page.
    pub fn to_html(&self) -> String {
        let (database, style) = (Escaped(&self.database), include_str!("style.css"));
        let critical = self.alarms.iter().any(|alarm| alarm.severity == "critical");
        let (mood, status) = match self.alarms.len() {
            0 if self.feeds.is_empty() && self.ages.is_empty() && self.sources == 0 => {
                ("idle", "Nothing is watched yet".to_owned())
            }
            0 => (if self.mutes > 0 { "idle" } else { "good" }, "No alarms".to_owned()),
            alarms => (if critical { "critical" } else { "warning" }, counted(alarms, "alarm")),
        };
        let (status, alarms) = match self.mutes {
            0 => (status, ALARMS),
            mutes => {
                (format!("{status}, {}", counted(mutes, "mute")), Heading { legend: MUTED, empty: MUTED, ..ALARMS })
            }
        };
        let (at, period) = (time(self.at), duration(self.period));
        let widest = self.drift.iter().map(|row| row.high.max(row.expected.unwrap_or(0.0))).fold(0.01, f64::max);
        let sections = [
            section(alarms, &self.alarms, |alarm| alarm.to_html(self.at)),
            section(FEEDS, &self.feeds, |feed| feed.to_html(self.at)),
            section(DRIFT, &self.drift, |stratum| stratum.to_html(widest)),
            section(AGES, &self.ages, Reads::to_html),
        ]
        .concat();
        format!(
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Freshness of {database}</title><style>{style}</style></head><body>
<header><div><h1>Freshness of {database}</h1><p>The {period} to {at} UTC</p></div>
<strong class="badge {mood}">{status}</strong></header>
{sections}</body></html>
"#
        )
    }
}

/// The fixed words of a section.
struct Heading {
    view: &'static str,
    title: &'static str,
    legend: &'static str,
    empty: &'static str,
}

const ALARMS: Heading = Heading { view: "alarms", title: "Alarms", legend: "", empty: "No alarm is raised." };
const MUTED: &str = "Muted alarms are not shown. See <code>freshness.muted_alarms</code>.";
const FEEDS: Heading = Heading {
    view: "feed_health",
    title: "Feed rhythm",
    legend: "Bars are changes an hour. The line is the same hour in earlier weeks; pink marks hours that fell over 75% short.",
    empty: "No feed yet. Start one with <code>freshness.guard</code>.",
};
const DRIFT: Heading = Heading {
    view: "drift_report",
    title: "Drift",
    legend: "The share of audited values that were wrong inside their budget, with 95% bounds. ▲ is the forecast.",
    empty: "No audit of a value inside its budget. Take one with <code>freshness.audit_sample</code>; \
            <code>freshness.audit_log</code> lists wrong values of any age.",
};
const AGES: Heading = Heading {
    view: "age_report",
    title: "Age at read time",
    legend: "Logged reads by age, on a log scale. The dashed line is the budget.",
    empty: "No read was logged. See <code>freshness.note_read</code> and <code>freshness.log_read</code>.",
};

/// A titled list of entries, or what to do about having none.
fn section<T>(heading: Heading, entries: &[T], to_html: impl Fn(&T) -> String) -> String {
    let Heading { view, title, legend, empty } = heading;
    let shown: String = entries.iter().take(MOST_SHOWN).map(to_html).collect();
    let note = match entries.len() {
        0 => empty.to_owned(),
        1..=MOST_SHOWN => legend.to_owned(),
        all => format!("{legend} {} more are in <code>freshness.{view}</code>.", all - MOST_SHOWN),
    };
    format!("<section id=\"{view}\"><h2>{title}</h2><p>{note}</p><div class=\"list\">\n{shown}</div></section>\n")
}

impl AlarmRow {
    fn to_html(&self, at: f64) -> String {
        let [severity, alarm, subject, problem, owner, advice] =
            [&self.severity, &self.alarm, &self.subject, &self.problem, &self.owner, &self.advice]
                .map(|text| Escaped(text));
        let since = self.since.map(|since| format!("since {} ({}) · ", time(since), duration(at - since)));
        let since = since.unwrap_or_default();
        format!(
            r#"<article class="{severity}"><h3><span class="badge {severity}">{alarm}</span> {subject}
<small>{severity} · {since}owner: {owner}</small></h3><div>{problem}</div><p>{advice}</p></article>
"#
        )
    }
}

impl FeedRow {
    fn to_html(&self, at: f64) -> String {
        let (name, state, chart) = (Escaped(&self.name), Escaped(&self.state), charts::rhythm(&self.hours));
        let last = self.last_change.map(|last| format!("last change {} ago", duration(at - last)));
        let last = last.unwrap_or_else(|| "no change seen".to_owned());
        let check = self.wrong_over_promised.map(|ratio| format!(" · wrong {ratio:.2} times as often as promised"));
        let last = last + &check.unwrap_or_default();
        format!(
            "<article><h3>{name} <span class=\"badge {state}\">{state}</span><small>{last}</small></h3>{chart}</article>\n"
        )
    }
}

impl Stratum {
    fn to_html(&self, widest: f64) -> String {
        let (name, stratum, chart) = (Escaped(&self.name), Escaped(&self.stratum), charts::interval(self, widest));
        let ([rate, low, high], samples) = ([self.rate, self.low, self.high].map(percent), count(self.samples));
        format!(
            r#"<div class="row"><span>{name}</span><span>{stratum}</span>{chart}<b>{rate}</b>
<small>{low} to {high}, of {samples}</small></div>
"#
        )
    }
}

impl Reads {
    fn to_html(&self) -> String {
        let (name, chart, over) = (Escaped(&self.name), charts::histogram(self), percent(self.violation_rate));
        let [p50, p99] = [self.p50, self.p99].map(|age| age.map_or_else(|| "unknown".to_owned(), duration));
        let samples = count(self.samples);
        format!(
            r#"<article><h3>{name}<small>{over} over budget</small></h3>{chart}
<p>p50 {p50} · p99 {p99} · samples: {samples}</p></article>
"#
        )
    }
}
