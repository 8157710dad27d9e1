//! The report's pictures, as inline SVG. They hold numbers only, never users' text.

use super::entries::{DriftRate, Hour, Point, Reads};
use super::html::{count, day, time};
use crate::model::monitor::rhythm::RECOVERED;
use crate::model::monitor::words::{duration, percent};

/// The marks on an axis of ages, in seconds.
const AGE_TICKS: [(f64, &str); 8] = [
    (1.0, "1 s"),
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3_600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 day"),
    (2_592_000.0, "30 days"),
];

/// Changes an hour as bars, under a line of the usual ones.
pub fn rhythm(hours: &[Hour]) -> String {
    const SIZE: (f64, f64) = (520.0, 96.0);
    let (left, top, base) = (38.0, 6.0, SIZE.1 - 16.0);
    // A first load or a backfill would flatten every other bar, so the very highest are cut off.
    let mut heights: Vec<f64> = hours.iter().map(|hour| hour.seen.max(hour.usual.unwrap_or(0.0))).collect();
    heights.retain(|&height| height > 0.0);
    heights.sort_unstable_by(|one, other| other.total_cmp(one));
    let highest = heights.first().map_or(1.0, |first| first.min(2.0 * heights[heights.len() / 20]).ceil());
    let (step, y) =
        ((SIZE.0 - left) / hours.len().max(48) as f64, |count: f64| base - (base - top) * (count / highest).min(1.0));
    let (mut marks, mut line, mut pen) = (String::new(), String::new(), 'M');
    for (index, hour) in hours.iter().enumerate() {
        let x = SIZE.0 - step * (hours.len() - index) as f64;
        if hour.at % (86_400.0 * (hours.len() as f64 / 240.0).ceil()) == 0.0 {
            marks += &rule("grid", x, top, base + 4.0);
            if x < SIZE.0 - 50.0 {
                marks += &label(x + 3.0, SIZE.1 - 3.0, "start", &day(hour.at));
            }
        }
        let title = format!("{}: {}", time(hour.at), count(hour.seen));
        if let Some(usual) = hour.usual {
            line += &format!("{pen}{:.1} {:.1}", x + step / 2.0, y(usual));
            if hour.seen < RECOVERED * usual {
                marks += &bar("missing", x, step, y(usual), y(hour.seen), &title);
            }
        }
        pen = if hour.usual.is_some() { 'L' } else { 'M' };
        marks += &bar("within", x, step, y(hour.seen), base, &title);
    }
    marks += &format!(r#"<path class="usual" d="{line}"/><path class="grid" d="M{left} {base}H{}"/>"#, SIZE.0);
    marks += &(label(left - 4.0, top + 6.0, "end", &count(highest)) + &label(left - 4.0, base, "end", "0"));
    picture(SIZE, "Changes an hour", &marks)
}

/// A drift rate inside its bounds, on an axis from zero to `widest`.
pub fn interval(drift: &DriftRate, widest: f64) -> String {
    const SIZE: (f64, f64) = (220.0, 22.0);
    let x = |share: f64| 6.0 + (SIZE.0 - 12.0) * share / widest;
    let (class, title) =
        (if drift.exceeds { "over" } else { "within" }, format!("{} to {}", percent(drift.low), percent(drift.high)));
    let mut marks = format!(r#"<path class="grid" d="M6 9H{}"/>"#, x(widest)) + &rule("grid", x(0.0), 0.0, SIZE.1);
    marks += &bar(class, x(drift.low), x(drift.high) - x(drift.low), 6.0, 12.0, &title);
    marks += &format!(r#"<circle cx="{:.1}" cy="9" r="4"/>"#, x(drift.rate));
    if let Some(expected) = drift.expected {
        marks += &format!(r#"<path d="M{:.1} 14l4 7h-8z"><title>{}</title></path>"#, x(expected), percent(expected));
    }
    picture(SIZE, &format!("Drift rate, with bounds from {title}"), &marks)
}

/// The wrong share by requests a day, on a log scale, with the present allowance marked.
pub fn curve(points: &[Point], present: &Point) -> String {
    const SIZE: (f64, f64) = (340.0, 140.0);
    let (left, right, top, base) = (42.0, SIZE.0 - 8.0, 16.0, SIZE.1 - 16.0);
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return String::new() };
    let doublings = |point: &Point| (point.requests_per_day / first.requests_per_day).log2();
    let x = |point: &Point| left + (right - left) * doublings(point) / doublings(last).max(f64::MIN_POSITIVE);
    let highest = points.iter().map(|point| point.wrong.max(point.uniform_wrong)).fold(0.001, f64::max);
    let y = |share: f64| base - (base - top) * share / highest;
    let line = |class: &str, share: fn(&Point) -> f64| {
        let corners: Vec<_> = points.iter().map(|point| format!("{:.1} {:.1}", x(point), y(share(point)))).collect();
        format!(r#"<path class="{class}" d="M{}"/>"#, corners.join("L"))
    };
    let mut marks = format!(r#"<path class="grid" d="M{left} {top}V{base}H{right}"/>"#);
    marks += &(label(left - 4.0, top + 4.0, "end", &percent(highest)) + &label(left - 4.0, base, "end", "0"));
    for (point, anchor) in [(first, "start"), (present, "middle"), (last, "end")] {
        marks += &label(x(point), SIZE.1 - 3.0, anchor, &count(point.requests_per_day));
    }
    marks += &(rule("budget", x(present), top - 3.0, base) + &label(x(present), 9.0, "middle", "present allowance"));
    marks += &(line("even", |point| point.uniform_wrong) + &line("planned", |point| point.wrong));
    marks += &format!(r#"<circle cx="{:.1}" cy="{:.1}" r="3.5"/>"#, x(present), y(present.wrong));
    picture(SIZE, "Wrong reads by requests a day", &marks)
}

/// Reads by age, against their budget.
pub fn histogram(reads: &Reads) -> String {
    const SIZE: (f64, f64) = (340.0, 110.0);
    let (top, base, (tightest, loosest)) = (16.0, SIZE.1 - 16.0, reads.budgets);
    // Ages under a second share the first bar: no budget is that short, and they would take half the axis.
    let (young, old): (Vec<_>, Vec<_>) = reads.bars.iter().copied().partition(|bar| bar.1 <= 1.05);
    let under_a_second = young.iter().map(|bar| bar.2).reduce(|sum, count| sum + count).map(|sum| (0.7, 1.05, sum));
    let bars: Vec<_> = under_a_second.into_iter().chain(old).collect();
    let youngest = bars.iter().map(|bar| bar.0).fold(tightest / 4.0, f64::min).max(0.7);
    let oldest = bars.iter().map(|bar| bar.1).fold(loosest * 4.0, f64::max).max(youngest * 16.0);
    let x = |age: f64| 12.0 + (SIZE.0 - 24.0) * (age / youngest).max(1.0).ln() / (oldest / youngest).ln();
    // Bars differ in width, so it is their area that counts.
    let density = |&(from, to, count): &(f64, f64, f64)| count / (to / from).ln();
    let highest = bars.iter().map(density).fold(1.0, f64::max);
    let mut marks = format!(r#"<path class="grid" d="M0 {base}H{}"/>"#, SIZE.0);
    for (age, name) in AGE_TICKS.into_iter().filter(|tick| (youngest..oldest).contains(&tick.0)) {
        marks += &(rule("grid", x(age), base, base + 4.0) + &label(x(age), SIZE.1 - 2.0, "middle", name));
    }
    for whole @ &(from, to, samples) in &bars {
        let height = base - ((base - top) * density(whole) / highest).max(1.0);
        let title = format!("{} to {}: {}", duration(from), duration(to), count(samples));
        for (class, least, most) in [("within", 0.0, tightest), ("between", tightest, loosest), ("over", loosest, to)] {
            let (from, to) = (x(from.max(least)), x(to.min(most)));
            marks += &bar(class, from, to - from, height, base, &title);
        }
    }
    let range = if tightest < loosest { format!("{} to ", duration(tightest)) } else { String::new() };
    marks += &(rule("budget", x(tightest), top - 3.0, base) + &rule("budget", x(loosest), top - 3.0, base));
    let middle = x(tightest).midpoint(x(loosest)).clamp(60.0, SIZE.0 - 60.0);
    marks += &label(middle, 9.0, "middle", &format!("budget {range}{}", duration(loosest)));
    picture(SIZE, "Reads by age", &marks)
}

/// A picture that scales to its box.
fn picture((width, height): (f64, f64), name: &str, marks: &str) -> String {
    format!(r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{name}">{marks}</svg>"#)
}

/// A rectangle with a tooltip, or nothing if it has no area.
fn bar(class: &str, x: f64, width: f64, top: f64, bottom: f64, title: &str) -> String {
    if width <= 0.0 || bottom <= top {
        return String::new();
    }
    let place = format!(r#"x="{x:.1}" y="{top:.1}" width="{width:.1}" height="{:.1}""#, bottom - top);
    format!(r#"<rect class="{class}" {place}><title>{title}</title></rect>"#)
}

/// A vertical line.
fn rule(class: &str, x: f64, top: f64, bottom: f64) -> String {
    format!(r#"<path class="{class}" d="M{x:.1} {top}V{bottom}"/>"#)
}

/// Words on an axis.
fn label(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
