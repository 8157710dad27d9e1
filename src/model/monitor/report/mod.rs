//! The report: one HTML page with its styles and pictures inside it, and no script.

mod charts;
mod entries;
mod html;

use serde::Deserialize;

use self::entries::{AlarmRow, AuditedClass, Curve, FeedRow, Reads, RiskyTable};
use self::html::{Escaped, time};
use super::words::{counted, duration};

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
    alarms: Section<AlarmRow>,
    feeds: Section<FeedRow>,
    audits: Section<AuditedClass>,
    risks: Section<RiskyTable>,
    forecasts: Section<Curve>,
    ages: Section<Reads>,
}

/// The worst entries, first to last, and how many there are in all.
#[derive(Deserialize)]
struct Section<T> {
    total: usize,
    entries: Vec<T>,
}

impl ReportPage {
    /// The page.
    pub fn to_html(&self) -> String {
        let (database, style) = (Escaped(&self.database), include_str!("style.css"));
        let critical = self.alarms.entries.iter().any(AlarmRow::is_critical);
        let (mood, status) = match self.alarms.total {
            0 if self.feeds.total == 0 && self.ages.total == 0 && self.sources == 0 => {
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
        let widest = self.audits.entries.iter().map(AuditedClass::widest).fold(0.01, f64::max);
        let sections = [
            self.alarms.to_html(alarms, |alarm| alarm.to_html(self.at)),
            self.feeds.to_html(FEEDS, |feed| feed.to_html(self.at)),
            self.audits.to_html(AUDITS, |class| class.to_html(widest)),
            self.risks.to_html(RISKS, RiskyTable::to_html),
            self.forecasts.to_html(FORECASTS, Curve::to_html),
            self.ages.to_html(AGES, Reads::to_html),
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
    /// The view or function that has every entry.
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
const AUDITS: Heading = Heading {
    view: "drift_report",
    title: "Drift and wrong values",
    legend: "Shares of audited values, weighted by reads. Drift counts those inside their budget, and is drawn with 95% \
             bounds; ▲ is the forecast. Wrong counts all.",
    empty: "No audit yet. Take one with <code>freshness.audit_sample</code>.",
};
const RISKS: Heading = Heading {
    view: "at_risk",
    title: "Riskiest rows",
    legend: "The values most likely to be read wrong in a listing, by reads times the chance of being wrong.",
    empty: "This role may read no guarded table.",
};
const FORECASTS: Heading = Heading {
    view: "forecast",
    title: "What another allowance would buy",
    legend: "The share of reads that would be wrong, by requests a day. The solid line is the queue, and the grey one \
             even polling.",
    empty: "No feed that this role may read whole has an allowance. <code>freshness.forecast</code> can try any.",
};
const AGES: Heading = Heading {
    view: "age_report",
    title: "Age at read time",
    legend: "Logged reads by age, on a log scale. The dashed line is the budget.",
    empty: "No read was logged. See <code>freshness.note_read</code> and <code>freshness.log_read</code>.",
};

impl<T> Section<T> {
    /// A titled list of entries, or what to do about having none.
    fn to_html(&self, heading: Heading, to_html: impl Fn(&T) -> String) -> String {
        let Heading { view, title, legend, empty } = heading;
        let shown: String = self.entries.iter().map(to_html).collect();
        let note = match self.total.saturating_sub(self.entries.len()) {
            _ if self.total == 0 => empty.to_owned(),
            0 => legend.to_owned(),
            more => format!("{legend} For {more} more, see <code>freshness.{view}</code>."),
        };
        format!("<section id=\"{view}\"><h2>{title}</h2><p>{note}</p><div class=\"list\">\n{shown}</div></section>\n")
    }
}
