//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use log::warn;

/// The password on the first line that matches. The file is read each time, so a password can change under a worker.
pub fn password(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        warn!("the password file {} is ignored, since others may read it; its mode should be 0600", path.display());
        return None;
    }
    let text = fs::read(path).inspect_err(|error| warn!("could not read {}: {error}", path.display())).ok()?;
    String::from_utf8_lossy(&text).lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            let any = rest.starts_with("*:");
            let (field, after) = field(rest);
            rest = after.filter(|_| any || field == wanted)?;
        }
        Some(field(rest).0)
    })
}

/// The first field without its escapes, and what follows its colon.
fn field(text: &str) -> (String, Option<&str>) {
    let (mut field, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}
