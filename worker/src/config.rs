//! The configuration file, joined with the command line and checked.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use regex::Regex;
use serde::{Deserialize, Deserializer, de};

use crate::connect::Connector;
use crate::options::Options;
use crate::origin::{Listing, Origins};
use crate::secret::Value;

const MAX_CONCURRENCY: usize = 10_000;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_MAINTAIN: Duration = Duration::from_secs(86_400);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    database: Option<Value>,
    listen_database: Option<Value>,
    source: Option<String>,
    concurrency: Option<usize>,
    #[serde(deserialize_with = "duration")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    maintain: Option<Duration>,
    origins: BTreeMap<String, Listing>,
}

pub struct Config {
    pub database: Arc<Connector>,
    /// Where to wait for notifications, which do not pass through a pooler.
    pub listen_database: Arc<Connector>,
    pub origins: Origins,
    pub source: Option<String>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub maintain: Option<Duration>,
    pub once: bool,
}

impl Config {
    pub fn load(options: Options) -> Result<Self> {
        let mut file = options.config.as_deref().map(read).transpose()?.unwrap_or_default();
        let directory = options.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));

        let concurrency = options.concurrency.or(file.concurrency).unwrap_or(64);
        ensure!(
            (1..=MAX_CONCURRENCY).contains(&concurrency),
            "concurrency must be from 1 to {MAX_CONCURRENCY}, not {concurrency}"
        );
        let timeout = options.timeout.or(file.timeout).unwrap_or(Duration::from_secs(30));
        let maintain = options.maintain.or(file.maintain);
        check_duration("timeout", timeout, MAX_TIMEOUT)?;
        maintain.map(|interval| check_duration("maintain", interval, MAX_MAINTAIN)).transpose()?;

        let listed = std::mem::take(&mut file.origins);
        let origins = Origins::new(listed, &options.allow, directory)?;

        let connector = |value: Value| Connector::new(&value.read(directory)?).map(Arc::new);
        let database = options.database.map(Value::Plain).or(file.database).unwrap_or(Value::Plain(String::new()));
        let database = connector(database).context("database")?;
        let listen_database =
            file.listen_database.map_or(Ok(database.clone()), connector).context("listen_database")?;

        let source = options.source.or(file.source);
        Ok(Config { database, listen_database, origins, source, concurrency, timeout, maintain, once: options.once })
    }

    /// How long a request is this worker's. What the time-out leaves of it is for recording the answer.
    pub fn lease(&self) -> Duration {
        self.timeout + self.timeout.max(Duration::from_secs(2))
    }
}

fn read(path: &Path) -> Result<File> {
    let text = fs::read_to_string(path).with_context(|| format!("could not read {}", path.display()))?;
    // toml would quote the line, and serde the value. Either may be a secret.
    let values = Regex::new(r#"(string) "(?:\\.|[^"\\])*"|(integer) `[^`]*`"#)?;
    toml::from_str(&text).map_err(|error| {
        let line =
            1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
        anyhow!("{}, line {line}: {}", path.display(), values.replace_all(error.message(), "$1$2"))
    })
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let parsed = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok());
    parsed.map(Some).ok_or_else(|| de::Error::custom("expected a time with its unit, such as \"30s\" or \"5m\""))
}

fn check_duration(name: &str, value: Duration, most: Duration) -> Result<()> {
    let [shown, limit] = [value, most].map(humantime::format_duration);
    ensure!((Duration::from_millis(1)..=most).contains(&value), "{name} must be from 1ms to {limit}, not {shown}");
    Ok(())
}
