//! Gathers connection settings as libpq does: from a string, then a service file, then the environment.
//!
//! tokio-postgres reads only strings, and refuses those that have `sslmode=verify-full` or a certificate. No error here
//! quotes a string, since it may hold a password.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;

/// Each keyword, with its environment variable.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("service", Some("PGSERVICE")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];
/// Checks that libpq would make and this client cannot. To ignore one would weaken a connection in silence.
const UNSUPPORTED: &[&str] = &["PGREQUIREAUTH", "PGREQUIREPEER", "PGREQUIRESSL", "PGSSLCRLDIR"];

pub struct Conninfo(BTreeMap<&'static str, String>);

impl Conninfo {
    /// `text` is what psql takes: a URI, `keyword=value` pairs, a database's name, or nothing.
    pub fn gather(text: &str) -> Result<Self> {
        let mut settings = Conninfo(BTreeMap::new());
        if let Some(rest) = text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
            settings.read_uri(rest)?;
        } else if text.contains('=') {
            settings.read_pairs(text)?;
        } else if !text.is_empty() {
            settings.set("dbname", text)?;
        }
        if let Some(service) = settings.get("service").map(str::to_owned).or(variable("PGSERVICE")) {
            settings.read_service(&service)?;
        }
        for (keyword, name) in KEYWORDS {
            if let Some(value) = name.and_then(variable) {
                settings.0.entry(keyword).or_insert(value);
            }
        }
        if let Some(name) = UNSUPPORTED.iter().find(|name| variable(name).is_some()) {
            bail!("{name} is not supported");
        }
        ensure!(settings.get("gssencmode") != Some("require"), "gssencmode=require is not supported; use sslmode");
        Ok(settings)
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A setting that is a whole number.
    pub fn number(&self, keyword: &str) -> Result<Option<u32>> {
        let parse = |text: &str| text.trim().parse().with_context(|| format!("invalid {keyword} \"{text}\""));
        self.get(keyword).map(parse).transpose()
    }

    /// The file that a setting names, or else the usual one in the home directory if it exists.
    pub fn file(&self, keyword: &str, usual: &str) -> Option<PathBuf> {
        self.get(keyword).map(PathBuf::from).or_else(|| in_home(usual).filter(|path| path.exists()))
    }

    fn set(&mut self, keyword: &str, value: &str) -> Result<()> {
        self.0.insert(known(keyword)?, value.to_owned());
        Ok(())
    }

    fn read_pairs(&mut self, text: &str) -> Result<()> {
        let pair = Regex::new(
            r"(?s)^(?-u:(\w+)\s*=\s*)(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^' \t\r\n\\])(?:\\.|[^ \t\r\n\\])*)|$)",
        )?;
        let escape = Regex::new(r"(?s)\\(.)")?;
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let found =
                pair.captures(rest).context("expected keyword=value, with quotes round a value that has spaces")?;
            let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
            self.set(&found[1], &escape.replace_all(value, "$1"))?;
            rest = rest[found[0].len()..].trim_start();
        }
        Ok(())
    }

    /// Reads `user:password@host:port,host:port/dbname?keyword=value`, of which each part is optional.
    fn read_uri(&mut self, text: &str) -> Result<()> {
        let (login, text) = text.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", text));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (servers, dbname) = text.split_once('/').unwrap_or((text, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers
            .split(',')
            .map(|server| server.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((server, "")))
            .map(|(host, port)| (host.trim_matches(['[', ']']), port))
            .unzip();
        let (host, port) = (hosts.join(","), ports.join(","));
        ensure!(
            port.bytes().all(|byte| byte.is_ascii_digit() || byte == b','),
            "the URI's port is not a number; a / or an @ in a password must be percent-encoded"
        );
        let mut pairs =
            vec![("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
        pairs.retain(|(_, value)| !value.is_empty());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            pairs.push(parameter.split_once('=').context("a parameter of the URI has no =")?);
        }
        for (keyword, value) in pairs {
            self.set(keyword, &percent_decode_str(value).decode_utf8().context("the URI is not UTF-8")?)?;
        }
        Ok(())
    }

    /// Fills in from the first service file that has the service.
    fn read_service(&mut self, service: &str) -> Result<()> {
        let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
        let shared = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()));
        for path in own.into_iter().chain([shared.join("pg_service.conf")]).filter(|path| path.exists()) {
            let text = fs::read_to_string(&path).with_context(|| format!("could not read {}", path.display()))?;
            let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if lines.any(|line| line == format!("[{service}]")) {
                for line in lines.take_while(|line| !line.starts_with('[')) {
                    let (keyword, value) =
                        line.split_once('=').with_context(|| format!("a line of {} has no =", path.display()))?;
                    self.0.entry(known(keyword)?).or_insert(value.to_owned());
                }
                return Ok(());
            }
        }
        bail!("no service file defines the service \"{service}\"")
    }
}

fn known(keyword: &str) -> Result<&'static str> {
    let found = KEYWORDS.iter().find(|(known, _)| *known == keyword);
    Ok(found.with_context(|| format!("the connection option \"{keyword}\" is not supported"))?.0)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(name))
}
