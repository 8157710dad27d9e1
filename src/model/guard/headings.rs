//! Which of a file's headings, or of an object's names, stands for each column.

use crate::model::error::{Error, Kind, Result};

/// What separates the cells of a line, and its name.
pub const SEPARATORS: [(char, &str); 4] =
    [(',', "commas"), (';', "semicolons"), ('\t', "tabs"), ('|', "vertical bars")];

/// For each of `wanted`, the place of its heading: the same name, else the one that is only spelled otherwise.
/// A heading that `is_column` belongs to that column alone.
pub fn match_headings(
    wanted: &[&str],
    headings: &[&str],
    is_column: impl Fn(&str) -> bool,
) -> Result<Vec<Option<usize>>> {
    let mut places: Vec<Option<usize>> = Vec::with_capacity(wanted.len());
    for &name in wanted {
        let is_exact = headings.contains(&name);
        let is_match = |&place: &usize| match headings[place] {
            heading if is_exact => heading == name,
            heading => is_alike(heading, name) && !is_column(heading),
        };
        let mut matches = (0..headings.len()).filter(is_match);
        let place = matches.next();
        if let Some((first, second)) = place.zip(matches.next()) {
            let (first, second) = (headings[first], headings[second]);
            return Err(ambiguous(format!("both \"{first}\" and \"{second}\" could be column \"{name}\"")));
        }
        if let Some((place, other)) = place.zip(places.iter().position(|&taken| taken == place)) {
            let (heading, other) = (headings[place], wanted[other]);
            return Err(ambiguous(format!("\"{heading}\" could be column \"{other}\" or \"{name}\"")));
        }
        places.push(place);
    }
    Ok(places)
}

/// Whether two names differ only in their spelling.
pub fn is_alike(left: &str, right: &str) -> bool {
    letters(left).eq(letters(right))
}

/// The separator that was left in a line of headings, if one was.
pub fn separator(texts: &[&str], name: &str) -> Option<&'static str> {
    let holds = |separator: char, text: &str| {
        text.contains(separator) && text.split(separator).any(|part| is_alike(part, name))
    };
    SEPARATORS.iter().find(|(separator, _)| texts.iter().any(|text| holds(*separator, text))).map(|found| found.1)
}

/// A hint for a file that was misread, so that a column's name is not among its headings. `cells` are its first few.
pub fn diagnose(headings: &[&str], cells: &[&str], name: &str) -> Option<String> {
    let title = "A title stands above the file's headings, and was taken for them. Skip the lines before the headings.";
    match separator(headings, name) {
        Some(separator) => Some(format!("The file's cells are separated by {separator}. Read it with that delimiter.")),
        None => (cells.iter().any(|cell| is_alike(cell, name)) || separator(cells, name).is_some())
            .then(|| title.to_owned()),
    }
}

/// A name without its case, its separators, and the byte order mark and quotes that a file's first heading may keep.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-' | '"' | '\u{feff}'))
        .flat_map(char::to_lowercase)
}

fn ambiguous(message: String) -> Error {
    Kind::AmbiguousColumn.error(message).hint("Spell one heading, and only one, exactly as the column.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_is_forgiven_and_meaning_is_not() {
        let place = |heading| match_headings(&["source_as_of"], &["x", heading], |_| false).unwrap()[0];
        for heading in ["Source As Of", "sourceAsOf", " SOURCE-AS-OF\t", "\u{feff}\"source_as_of\""] {
            assert_eq!(place(heading), Some(1));
        }
        assert_eq!(["source as of %", "source.as.of", "as_of"].map(place), [None; 3]);
    }

    #[test]
    fn a_heading_serves_one_column() {
        assert_eq!(match_headings(&["a_b"], &["ab"], |name| name == "ab"), Ok(vec![None]));
        assert!(match_headings(&["a_b", "ab"], &["A B"], |_| false).is_err());
        assert!(match_headings(&["a_b"], &["A B", "aB"], |_| false).is_err());
        assert!(match_headings(&["a_b"], &["a_b", "a_b"], |_| true).is_err());
        assert_eq!(match_headings(&["a_b"], &["A B", "a_b"], |name| name == "a_b"), Ok(vec![Some(1)]));
    }
}
