//! The steps of a plain JSON path, such as `$.license.key`.

/// The paths that lead up to it, longest first, without `$` itself. None if it has a filter, a method or an operator.
pub fn ancestors(path: &str) -> Vec<&str> {
    let (mut ancestors, mut is_quoted, mut depth) = (Vec::new(), false, 0);
    if !path.starts_with('$') || path.contains('\\') {
        return ancestors;
    }
    for (place, c) in path.char_indices().skip(1) {
        is_quoted ^= c == '"';
        if is_quoted || c == '"' {
            continue;
        }
        if matches!(c, '.' | '[') && depth == 0 && place > 1 {
            ancestors.push(&path[..place]);
        }
        match c {
            '[' => depth += 1,
            ']' => depth -= 1,
            '*' if depth > 0 || path[..place].ends_with('.') => {}
            _ if c.is_alphanumeric() || matches!(c, '.' | '_') => {}
            _ => return Vec::new(),
        }
    }
    ancestors.reverse();
    ancestors
}
