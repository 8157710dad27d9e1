//! The entries of each section of the report. Times are Unix seconds and durations seconds.

use serde::Deserialize;

use super::charts;
use super::html::{Escaped, count, time};
use crate::model::monitor::words::{duration, percent};

#[derive(Deserialize)]
pub struct AlarmRow {
    alarm: String,
    severity: String,
    subject: String,
    since: Option<f64>,
    problem: String,
    owner: String,
    advice: String,
}

impl AlarmRow {
    pub fn is_critical(&self) -> bool {
        self.severity == "critical"
    }

    pub fn to_html(&self, at: f64) -> String {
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

#[derive(Deserialize)]
pub struct FeedRow {
    name: String,
    state: String,
    last_change: Option<f64>,
    hours: Vec<Hour>,
    wrong_over_promised: Option<f64>,
}

/// An hour's changes, beside those of like hours.
#[derive(Deserialize)]
pub struct Hour {
    pub at: f64,
    pub seen: f64,
    pub usual: Option<f64>,
}

impl FeedRow {
    pub fn to_html(&self, at: f64) -> String {
        let (name, state, chart) = (Escaped(&self.name), Escaped(&self.state), charts::rhythm(&self.hours));
        let last = self.last_change.map(|last| format!("last change {} ago", duration(at - last)));
        let last = last.unwrap_or_else(|| "no change seen".to_owned());
        let check = self
            .wrong_over_promised
            .map(|ratio| format!("<p>Learnt budgets have been wrong {ratio:.2} times as often as promised.</p>"));
        format!(
            "<article><h3>{name} <span class=\"badge {state}\">{state}</span><small>{last}</small></h3>{chart}{}</article>\n",
            check.unwrap_or_default()
        )
    }
}

/// One field class of one feed.
#[derive(Deserialize)]
pub struct AuditedClass {
    name: String,
    wrong_rate: f64,
    strata: Vec<Stratum>,
}

#[derive(Deserialize)]
struct Stratum {
    stratum: String,
    samples: f64,
    wrong_rate: f64,
    /// `None` if no sample was inside its budget.
    drift: Option<DriftRate>,
}

#[derive(Deserialize)]
pub struct DriftRate {
    samples: f64,
    pub rate: f64,
    pub low: f64,
    pub high: f64,
    pub expected: Option<f64>,
    pub exceeds: bool,
}

impl AuditedClass {
    /// The highest share that its pictures show.
    pub fn widest(&self) -> f64 {
        let drifts = self.strata.iter().filter_map(|stratum| stratum.drift.as_ref());
        drifts.map(|drift| drift.high.max(drift.expected.unwrap_or(0.0))).fold(0.0, f64::max)
    }

    pub fn to_html(&self, widest: f64) -> String {
        let (name, wrong) = (Escaped(&self.name), percent(self.wrong_rate));
        let rows: String = self.strata.iter().map(|stratum| stratum.to_html(widest)).collect();
        format!(
            r#"<article><h3>{name}</h3><p><b>{wrong}</b> of all audited values were wrong.</p>
<table><tr><th>Stratum<th class="picture"><th class="number">Drift<th class="number">Wrong<th class="number">In budget
{rows}</table></article>
"#
        )
    }
}

impl Stratum {
    fn to_html(&self, widest: f64) -> String {
        let (stratum, wrong, samples) = (Escaped(&self.stratum), percent(self.wrong_rate), count(self.samples));
        let (chart, rate, in_budget) = match &self.drift {
            Some(drift) => (charts::interval(drift, widest), percent(drift.rate), count(drift.samples)),
            None => (String::new(), "–".to_owned(), count(0.0)),
        };
        format!(
            r#"<tr><td>{stratum}<td class="picture">{chart}<td class="number"><b>{rate}</b><td class="number"><b>{wrong}</b>
<td class="number">{in_budget} of {samples}
"#
        )
    }
}

const NO_RISKS: &str = "<p>No risk is known. It has no live row, or its field classes have no rate yet: wait for \
                        <code>freshness.maintain</code> to learn one, or call <code>freshness.set_field_class</code>.</p>";

/// A table's riskiest rows, or why they could not be read.
#[derive(Deserialize)]
pub struct RiskyTable {
    name: String,
    #[serde(default)]
    rows: Vec<RiskyRow>,
    problem: Option<String>,
}

#[derive(Deserialize)]
struct RiskyRow {
    key: String,
    field_class: String,
    reads: Option<f64>,
    p_wrong: Option<f64>,
    verdict: String,
    age: Option<f64>,
    budget: Option<f64>,
}

impl RiskyTable {
    pub fn to_html(&self) -> String {
        let body = match &self.problem {
            Some(problem) => format!("<p>Not read: {}.</p>", Escaped(problem)),
            None if self.rows.is_empty() => NO_RISKS.to_owned(),
            None => format!(
                r#"<table><tr><th>Key<th class="wide">Field class<th class="number">Reads a day<th class="number">Risk
<th class="number">Age<th class="number wide">Budget<th class="wide">Verdict
{}</table>"#,
                self.rows.iter().map(RiskyRow::to_html).collect::<String>()
            ),
        };
        format!("<article><h3>{}</h3>{body}</article>\n", Escaped(&self.name))
    }
}

impl RiskyRow {
    fn to_html(&self) -> String {
        let [key, class, verdict] = [&self.key, &self.field_class, &self.verdict].map(|text| Escaped(text));
        let figures =
            [self.reads.map(count), self.p_wrong.map(percent), self.age.map(duration), self.budget.map(duration)];
        let [reads, risk, age, budget] = figures.map(|figure| figure.unwrap_or_else(|| "–".to_owned()));
        format!(
            r#"<tr><td class="key">{key}<small class="narrow">{class} · {verdict}</small><td class="wide">{class}
<td class="number">{reads}<td class="number"><b>{risk}</b><td class="number">{age}<td class="number wide">{budget}<td class="wide">{verdict}
"#
        )
    }
}

/// A feed's forecasts at allowances round its own, or why there are none.
#[derive(Deserialize)]
pub struct Curve {
    name: String,
    allowance: f64,
    #[serde(default)]
    points: Vec<Point>,
    problem: Option<String>,
}

/// A row of `forecast`.
#[derive(Deserialize)]
pub struct Point {
    pub requests_per_day: f64,
    pub wrong: f64,
    served: f64,
    pub uniform_wrong: f64,
    warning: Option<String>,
}

impl Curve {
    pub fn to_html(&self) -> String {
        let name = Escaped(&self.name);
        let distance = |point: &Point| (point.requests_per_day - self.allowance).abs();
        let Some(present) = self.points.iter().min_by(|one, other| distance(one).total_cmp(&distance(other))) else {
            let problem = Escaped(self.problem.as_deref().unwrap_or_default());
            return format!("<article><h3>{name}</h3><p>No forecast: {problem}.</p></article>\n");
        };
        let (chart, allowance) = (charts::curve(&self.points, present), count(self.allowance));
        let [wrong, served, uniform] = [present.wrong, present.served, present.uniform_wrong].map(percent);
        let warning = present.warning.as_ref().map(|warning| format!("<p class=\"caution\">{}</p>", Escaped(warning)));
        format!(
            r#"<article><h3>{name}</h3><p><b>{wrong}</b> wrong at {allowance} requests a day.</p>{chart}
<p>{uniform} by even polling · {served} of reads served</p>{}</article>
"#,
            warning.unwrap_or_default()
        )
    }
}

#[derive(Deserialize)]
pub struct Reads {
    name: String,
    samples: f64,
    p50: Option<f64>,
    p99: Option<f64>,
    /// The tightest and the loosest budget that the reads had.
    pub budgets: (f64, f64),
    violation_rate: f64,
    /// From, to and count.
    pub bars: Vec<(f64, f64, f64)>,
}

impl Reads {
    pub fn to_html(&self) -> String {
        let (name, chart, over) = (Escaped(&self.name), charts::histogram(self), percent(self.violation_rate));
        let [p50, p99] = [self.p50, self.p99].map(|age| age.map_or_else(|| "unknown".to_owned(), duration));
        let samples = count(self.samples);
        format!(
            r#"<article><h3>{name}</h3><p><b>{over}</b> of reads were over budget.</p>{chart}
<p>p50 {p50} · p99 {p99} · samples: {samples}</p></article>
"#
        )
    }
}
