//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

const MORE_HELP: &str = "\
Examples:
  pg-freshness-worker --database shop --allow https://api.acme.example
  pg-freshness-worker --config /etc/pg-freshness/worker.toml --once

The configuration file is TOML. It takes the settings above by name, and lists
origins with their secrets:

  [origins.\"https://api.acme.example\"]
  headers.Authorization = { prefix = \"Bearer \", file = \"acme.token\" }

SIGTERM or SIGINT stops the worker once its open requests are recorded, and a
second one stops it at once. It exits with 0 after a clean stop, with 2 for a
bad configuration, and with 1 for any other failure.";

/// Makes the HTTP requests that pg_freshness asks for, and hands back the answers.
///
/// The database decides what to fetch, when and how fast: see freshness.set_endpoint.
/// Any number of workers may run, and one that is killed loses nothing.
#[derive(Parser)]
#[command(version = env!("VERSION"), after_help = MORE_HELP, verbatim_doc_comment)]
pub struct Options {
    /// The configuration file. The options below win over it
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// A database's name, a connection string or a URI. As for psql, the rest comes
    /// from PGHOST and its like, the service file and the password file
    #[arg(short, long, value_name = "CONNINFO", verbatim_doc_comment)]
    pub database: Option<String>,

    /// An origin that may be called, such as https://api.acme.example. Repeat it
    /// for more. No origin is called unless it is listed here or in the file
    #[arg(short, long, value_name = "ORIGIN", verbatim_doc_comment)]
    pub allow: Vec<String>,

    /// Work for this source only
    #[arg(short, long, value_name = "NAME")]
    pub source: Option<String>,

    /// The most requests to have open at once [default: 64]
    #[arg(short = 'j', long, value_name = "N")]
    pub concurrency: Option<usize>,

    /// The time that a whole request may take, such as 500ms or 2m [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,

    /// Also run freshness.maintain() this often [default: never; with no TIME, 5m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, num_args = 0..=1, default_missing_value = "5m")]
    pub maintain: Option<Duration>,

    /// Fetch what is due now, at the allowed rate, and exit
    #[arg(long)]
    pub once: bool,

    /// Check the configuration and the connection, and exit with no request made
    #[arg(long, conflicts_with = "once")]
    pub check: bool,

    /// Log every request
    #[arg(short, long)]
    pub verbose: bool,
}
