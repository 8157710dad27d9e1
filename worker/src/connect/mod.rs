//! Opens connections to the database, wherever libpq would with the same settings.

mod conninfo;
mod passfile;
mod tls;

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use log::warn;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config};

use conninfo::Conninfo;
use tls::Tls;

pub struct Connector {
    /// All that the servers have in common.
    config: Config,
    servers: Vec<Server>,
    passfile: Option<PathBuf>,
    timeout: Duration,
    tls: Tls,
}

struct Server {
    /// A name, or the directory of a socket.
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

#[derive(Debug)]
pub struct NoConnection {
    failures: Vec<String>,
    /// A server answered, and would not have this user or this database.
    pub turned_away: bool,
}

impl fmt::Display for NoConnection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "could not connect to {}", self.failures.join("; nor to "))
    }
}

impl Error for NoConnection {}

/// The code of an error that the server sent.
pub fn sqlstate(error: &anyhow::Error) -> Option<&str> {
    Some(error.downcast_ref::<tokio_postgres::Error>()?.code()?.code())
}

impl Connector {
    pub fn new(conninfo: &str) -> Result<Self> {
        let settings = Conninfo::gather(conninfo)?;
        let timeout = match settings.number("connect_timeout")?.unwrap_or(10) {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        };
        let passfile = settings.file("passfile", ".pgpass").filter(|_| settings.get("password").is_none());
        Ok(Self {
            config: config(&settings)?,
            servers: servers(&settings)?,
            passfile,
            timeout,
            tls: Tls::new(&settings)?,
        })
    }

    /// Connects to the first server that will do. Each notification that comes then wakes `notified`.
    pub async fn connect(&self, notified: Option<Arc<Notify>>) -> Result<Client> {
        let (mut failures, mut turned_away) = (Vec::new(), false);
        for server in &self.servers {
            let mut config = self.config_for(server);
            let attempts = if server.is_socket() { &[SslMode::Disable] } else { self.tls.attempts };
            for &mode in attempts {
                match self.attempt(config.ssl_mode(mode), notified.clone()).await {
                    Ok(client) => return Ok(client),
                    Err(error) => {
                        // The classes of a bad login and of a database that does not exist.
                        turned_away |= sqlstate(&error).is_some_and(|code| matches!(&code[..2], "28" | "3D"));
                        failures.push(format!("{}, port {}: {error:#}", server.host, server.port));
                    }
                }
            }
        }
        failures.dedup();
        Err(NoConnection { failures, turned_away }.into())
    }

    fn config_for(&self, server: &Server) -> Config {
        let mut config = self.config.clone();
        config.host(&server.host).port(server.port);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }
        if let Some(path) = &self.passfile {
            let (dbname, user) =
                (self.config.get_dbname().unwrap_or_default(), self.config.get_user().unwrap_or_default());
            let host = if server.host == usual_socket_directory() { "localhost" } else { &server.host };
            if let Some(password) = passfile::password(path, [host, &server.port.to_string(), dbname, user]) {
                config.password(password);
            }
        }
        config
    }

    async fn attempt(&self, config: &Config, notified: Option<Arc<Notify>>) -> Result<Client> {
        let connecting = timeout(self.timeout, config.connect(self.tls.connector.clone()));
        let (client, mut connection) = connecting.await.map_err(|_| anyhow!("timed out"))??;
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                match (message, &notified) {
                    (AsyncMessage::Notification(_), Some(notified)) => notified.notify_one(),
                    (AsyncMessage::Notice(notice), _) if notice.severity() == "WARNING" => {
                        warn!("{}", notice.message())
                    }
                    _ => {}
                }
            }
        });
        Ok(client)
    }
}

impl Server {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

fn usual_socket_directory() -> &'static str {
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).exists() { packaged } else { "/tmp" }
}

fn config(settings: &Conninfo) -> Result<Config> {
    let user = match settings.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().context("could not find this user's name; set user or PGUSER")?,
    };
    let mut config = Config::new();
    config.dbname(settings.get("dbname").unwrap_or(&user)).user(&user);
    config.application_name(settings.get("application_name").unwrap_or("pg-freshness-worker"));
    if let Some(password) = settings.get("password") {
        config.password(password);
    }
    if let Some(options) = settings.get("options") {
        config.options(options);
    }
    config.channel_binding(match settings.get("channel_binding").unwrap_or("prefer") {
        "disable" => ChannelBinding::Disable,
        "prefer" => ChannelBinding::Prefer,
        "require" => ChannelBinding::Require,
        other => bail!("invalid channel_binding \"{other}\"; use disable, prefer or require"),
    });
    // A worker writes, so of several hosts it takes the primary.
    match settings.get("target_session_attrs") {
        None | Some("any" | "read-write" | "primary") => config.target_session_attrs(TargetSessionAttrs::ReadWrite),
        Some(other) => bail!("invalid target_session_attrs \"{other}\"; the worker needs a server that takes writes"),
    };

    // With these defaults a server that vanishes is noticed in a minute. With the system's it would take hours.
    let number =
        |keyword, default| Ok::<_, anyhow::Error>(settings.number(keyword)?.filter(|&n| n > 0).unwrap_or(default));
    config.keepalives(settings.number("keepalives")? != Some(0));
    config.keepalives_idle(Duration::from_secs(number("keepalives_idle", 30)?.into()));
    config.keepalives_interval(Duration::from_secs(number("keepalives_interval", 10)?.into()));
    config.keepalives_retries(number("keepalives_count", 3)?);
    config.tcp_user_timeout(Duration::from_millis(number("tcp_user_timeout", 60_000)?.into()));
    Ok(config)
}

/// Lines up the lists of hosts, addresses and ports.
fn servers(settings: &Conninfo) -> Result<Vec<Server>> {
    let list = |keyword| settings.get(keyword).map_or(Vec::new(), |text| text.split(',').map(str::trim).collect());
    let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(addresses.len()).max(1);
    ensure!(
        [0, count].contains(&hosts.len()) && [0, count].contains(&addresses.len()),
        "give one hostaddr for each host"
    );
    ensure!([0, 1, count].contains(&ports.len()), "give one port, or one for each host");
    let server = |index: usize| {
        let [host, address, port] = [hosts.get(index), addresses.get(index), ports.get(index).or(ports.first())]
            .map(|text| text.copied().filter(|text| !text.is_empty()));
        let port = port.unwrap_or("5432");
        Ok(Server {
            host: host.or(address).unwrap_or(usual_socket_directory()).to_owned(),
            address: address
                .map(|text| text.parse().with_context(|| format!("invalid hostaddr \"{text}\"")))
                .transpose()?,
            port: port.parse().with_context(|| format!("invalid port \"{port}\""))?,
        })
    };
    (0..count).map(server).collect()
}
