//! Makes the HTTP requests that pg_freshness asks for, and hands back the answers. See docs/worker.md.
//!
//! `dispatch` claims requests, `fetch` makes each one, and `record` completes them in batches. Every rule about what to
//! fetch and what an answer means is the database's, and so is all the state.

mod config;
mod connect;
mod database;
mod dispatch;
mod fetch;
mod journal;
mod listen;
mod options;
mod origin;
mod record;
mod retry;
mod secret;
mod slots;
mod upkeep;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use clap::Parser;
use log::{error, info};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::sleep;

use config::Config;
use connect::NoConnection;
use database::Database;
use dispatch::Dispatcher;
use journal::Journal;
use options::Options;
use record::Recorder;
use retry::Retry;
use upkeep::Unserved;

/// How long a stop waits for the database, once the last request has had its time.
const STOP_GRACE: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    let options = Options::parse();
    journal::start(options.verbose);
    let only_check = options.check;
    let config = match Config::load(options) {
        Ok(config) => Arc::new(config),
        Err(error) => {
            error!("{error:#}");
            return ExitCode::from(2);
        }
    };
    // One thread makes more requests than a database can record.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(until_stopped(config, only_check));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            result
        });
    result.inspect_err(|error| error!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The first signal ends the claims, and the second ends the worker.
async fn until_stopped(config: Arc<Config>, only_check: bool) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let mut database = Database::new(&config);
    let (started, unserved) = tokio::select! {
        prepared = prepare(&config, &mut database, only_check) => prepared?,
        () = signalled() => return Ok(()),
    };
    if only_check {
        return Ok(());
    }

    let (stop, stopping) = watch::channel(false);
    let mut working = std::pin::pin!(work(config.clone(), database, started, unserved, stopping));
    tokio::select! {
        result = &mut working => return result,
        () = signalled() => info!("stopping, once the open requests are recorded"),
    }
    stop.send_replace(true);
    tokio::select! {
        result = working => return result,
        () = signalled() => {}
        () = sleep(config.timeout + STOP_GRACE) => {}
    }
    bail!("stopped with requests open; they will be made again when their leases run out")
}

/// Checks the database, and says what will be served. A worker that is to stay waits for a server that is down.
async fn prepare(config: &Config, database: &mut Database, only_check: bool) -> Result<(SystemTime, Unserved)> {
    let is_down = |error: &anyhow::Error| error.downcast_ref().is_some_and(|no: &NoConnection| !no.turned_away);
    let mut retry = Retry::new("start");
    let started = loop {
        match database.check(config).await {
            Err(error) if is_down(&error) && !config.once && !only_check => retry.failed(&error).await,
            result => break result?,
        }
    };
    let mut unserved = Unserved::default();
    let served = unserved.update(config, database).await?;
    info!("ready; sources to serve: {served}");
    if config.once && config.maintain.is_some() && !only_check {
        upkeep::maintain(config).await?;
        // What maintain has made due is part of the work.
        return Ok((database.check(config).await?, unserved));
    }
    Ok((started, unserved))
}

async fn work(
    config: Arc<Config>,
    database: Database,
    started: SystemTime,
    unserved: Unserved,
    stopping: watch::Receiver<bool>,
) -> Result<()> {
    let (wake, journal) = (Arc::new(Notify::new()), Arc::new(Journal::default()));
    tokio::spawn(upkeep::keep_reporting(config.clone(), journal.clone(), unserved));
    if !config.once {
        tokio::spawn(listen::listen(config.listen_database.clone(), wake.clone()));
        if let Some(interval) = config.maintain {
            tokio::spawn(upkeep::keep_maintaining(config.clone(), interval));
        }
    }

    let (sender, receiver) = mpsc::unbounded_channel();
    let receiver = Arc::new(Mutex::new(receiver));
    let (blocked, set_aside) = mpsc::unbounded_channel();
    let recorder = || Recorder::new(&config, journal.clone());
    let dispatcher = Dispatcher::new(config.clone(), database, wake, sender, started);
    let (dispatched, first, second, third) = tokio::join!(
        dispatcher.run(stopping),
        recorder().run(receiver.clone(), blocked.clone()),
        recorder().run(receiver, blocked),
        recorder().run_blocked(set_aside),
    );
    journal.summarise();
    dispatched.and(first).and(second).and(third)
}
