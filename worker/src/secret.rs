//! Reads the values that the configuration sends to a source, and takes the secret ones out of what comes back.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

/// What stands for a secret. It needs no escaping in a URL, a header or a JSON string.
const MASK: &str = "REDACTED";
/// A shorter secret would turn up by chance in honest data, which masking it would then spoil.
const MIN_LENGTH: usize = 8;
/// A name that has one of these words is taken for a credential's.
const CREDENTIAL_WORDS: &str = "apikey appid auth authorization cookie key password secret signature token";

/// A header's or a query parameter's value, as the configuration gives it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a table with env, file, secret or public, and perhaps prefix")]
pub enum Value {
    Plain(String),
    Described(Description),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    env: Option<String>,
    file: Option<PathBuf>,
    secret: Option<String>,
    public: Option<String>,
    #[serde(default)]
    prefix: String,
}

impl Value {
    /// The text that this stands for. A file's path is relative to `directory`.
    pub fn read(&self, directory: &Path) -> Result<String> {
        match self {
            Value::Plain(text) => Ok(text.clone()),
            Value::Described(described) => Ok(described.prefix.clone() + &described.read(directory)?),
        }
    }
}

impl Description {
    fn read(&self, directory: &Path) -> Result<String> {
        let text = match (&self.env, &self.file, &self.secret, &self.public) {
            (Some(name), None, None, None) => {
                env::var(name).map_err(|_| anyhow!("the environment variable {name} is not set, or is not UTF-8"))?
            }
            (None, Some(file), None, None) => {
                let path = directory.join(file);
                fs::read_to_string(&path).with_context(|| format!("could not read {}", path.display()))?
            }
            (None, None, Some(text), None) | (None, None, None, Some(text)) => text.clone(),
            _ => bail!("give exactly one of env, file, secret and public"),
        };
        Ok(text.trim().to_owned())
    }
}

/// The secrets of one origin, as they are read.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The text to send as `name`. It is remembered if it is a secret.
    pub fn read(&mut self, name: &str, value: &Value, directory: &Path) -> Result<String> {
        match value {
            Value::Plain(_) if names_a_credential(name) => bail!(
                "this looks like a credential, which must be kept out of the database and the log; write \
                 {{ file = \"PATH\" }}, {{ env = \"NAME\" }} or {{ secret = \"TEXT\" }}, or {{ public = \"TEXT\" }} \
                 if it is not one"
            ),
            Value::Described(described) if described.public.is_none() => {
                let secret = described.read(directory)?;
                ensure!(
                    secret.len() >= MIN_LENGTH,
                    "a secret needs at least {MIN_LENGTH} characters, or it could not be told from the source's data"
                );
                ensure!(is_printable(&secret), "a secret must be one line of printable ASCII");
                let text = described.prefix.clone() + &secret;
                self.0.push(secret);
                self.0.extend(parts(&text).into_iter().filter(|part| part.len() >= MIN_LENGTH && is_printable(part)));
                Ok(text)
            }
            _ => value.read(directory),
        }
    }

    pub fn redactor(mut self) -> Result<Redactor> {
        if self.0.is_empty() {
            return Ok(Redactor(None));
        }
        // Of two that start at one place, the first listed is masked.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
        // The database drops escaped NULs, which would join up a secret that they had split.
        let nuls = r"(?:\\u0000)*";
        let escaped = self.0.iter().map(|secret| secret.bytes().map(spellings).collect::<Vec<_>>().join(nuls));
        let encoded = self.0.iter().flat_map(|secret| in_base64(secret)).map(|text| regex::escape(&text));
        let pattern = escaped.chain(encoded).collect::<Vec<_>>().join("|");
        let mut builder = RegexBuilder::new(&pattern);
        builder.unicode(false).case_insensitive(true).size_limit(1 << 26).dfa_size_limit(1 << 26);
        // The error would quote the pattern.
        Ok(Redactor(Some(builder.build().map_err(|_| anyhow!("its secrets are too long"))?)))
    }
}

/// Masks an origin's secrets.
pub struct Redactor(Option<Regex>);

impl Redactor {
    pub fn has_secrets(&self) -> bool {
        self.0.is_some()
    }

    /// Borrows if there is nothing to mask.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.as_ref().map_or(Cow::Borrowed(text), |secrets| secrets.replace_all(text, MASK))
    }
}

fn names_a_credential(name: &str) -> bool {
    name.split(['-', '_', '.']).any(|word| CREDENTIAL_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// What a source may echo of a value on its own: the token after a scheme, Basic's password, or each cookie's value.
fn parts(text: &str) -> Vec<String> {
    match text.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = String::from_utf8(STANDARD.decode(token).unwrap_or_default()).unwrap_or_default();
            // Some sources take their key as the user name, with no password.
            let password =
                pair.split_once(':').map(|(user, password)| if password.is_empty() { user } else { password });
            [token].into_iter().chain(password).map(str::to_owned).collect()
        }
        Some((scheme, token)) if !scheme.contains('=') => vec![token.to_owned()],
        _ => text.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.to_owned())).collect(),
    }
}

/// A pattern for one character: as it is, or escaped for a URL, for JSON or for HTML, once or more.
fn spellings(byte: u8) -> String {
    let named = match byte {
        b' ' => r"|\+",
        b'&' => "|&amp;",
        b'<' => "|&lt;",
        b'>' => "|&gt;",
        b'"' => "|&quot;",
        _ => "",
    };
    let backslashes = if byte.is_ascii_alphanumeric() { "" } else { r"\\*" };
    format!(r"(?:%(?:25)*{byte:02x}|\\+u00{byte:02x}|&#0*{byte};|&#x0*{byte:02x};{named}|{backslashes}\x{byte:02x})")
}

/// The characters that a secret alone decides in a longer base64 text, such as a cursor, wherever it starts.
fn in_base64(secret: &str) -> Vec<String> {
    let encode = |offset: usize| {
        let shifted = " ".repeat(offset) + secret;
        let decided = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|alphabet| alphabet.encode(&shifted)[decided.clone()].to_owned())
    };
    (0..3).flat_map(encode).collect()
}
