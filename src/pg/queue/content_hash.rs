//! What `content_hash` digests.

use pgrx::pg_extern;

use crate::pg::sys::array::Elements;
use crate::pg::sys::backend;
use crate::pg::sys::jsonb::Json;

/// One spelling for equal JSON, less the ignored members. Stored hashes depend on it, so it must never change.
///
/// A name is ignored at any depth. One that starts with `/` is a JSON Pointer (RFC 6901), and ignores one member.
#[pg_extern(sql = false)]
fn canonical_json(payload: Json<'_>, ignore: Elements<&str>) -> Vec<u8> {
    let (mut pointers, mut names): (Vec<&str>, Vec<&str>) =
        ignore.0.into_iter().partition(|name| name.starts_with('/'));
    pointers.sort_unstable();
    names.sort_unstable();
    let (mut bytes, mut path) = (Vec::new(), String::new());
    // The containers that are open, so that no depth of nesting can overflow the stack.
    let (mut open, mut next) = (Vec::new(), Some(payload));
    loop {
        backend::check_for_interrupts();
        match next.take() {
            Some(Json::Null) => bytes.push(b'n'),
            Some(Json::Bool(value)) => bytes.push(if value { b't' } else { b'f' }),
            Some(Json::Number(number)) => push_text(&mut bytes, b'#', without_trailing_zeros(&number.text())),
            Some(Json::String(text)) => push_text(&mut bytes, b'"', text),
            Some(whole @ (Json::Array(container) | Json::Object(container))) => {
                let is_object = matches!(whole, Json::Object(_));
                bytes.push(if is_object { b'{' } else { b'[' });
                open.push((container.members().enumerate(), is_object, path.len()));
            }
            Some(Json::Encoded(_)) | None => {}
        }
        let Some((members, is_object, depth)) = open.last_mut() else { return bytes };
        let Some((index, (name, value))) = members.next() else {
            bytes.push(b')');
            open.pop();
            continue;
        };
        if !pointers.is_empty() {
            path.truncate(*depth);
            path.push('/');
            path.push_str(&if *is_object { name.replace('~', "~0").replace('/', "~1") } else { index.to_string() });
        }
        if *is_object && names.binary_search(&name).is_ok() || pointers.binary_search(&path.as_str()).is_ok() {
            continue;
        }
        if *is_object {
            push_text(&mut bytes, b':', name);
        }
        next = Some(value);
    }
}

/// A tag, the text, and a zero, which no text in `jsonb` holds.
fn push_text(bytes: &mut Vec<u8>, tag: u8, text: &str) {
    bytes.push(tag);
    bytes.extend(text.as_bytes());
    bytes.push(0);
}

/// 1.50 as 1.5, and 2.0 as 2.
fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}
