//! Claims requests when there is room to send them at once, and sends them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use log::warn;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use url::Url;

use crate::config::Config;
use crate::database::{Database, Request};
use crate::fetch::{Answer, fetch};
use crate::record::Exchange;
use crate::retry::Retry;
use crate::slots::Slots;

/// New rows send no notification, so the worker looks for work at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// The wait when work is due, but a claim got none of it: another worker has it locked.
const CONTENDED_SLEEP: Duration = Duration::from_millis(10);
/// Tokens are for now. Older ones, spent on top of those that the bucket has gained since, would make a burst.
const MAX_TOKEN_AGE: Duration = Duration::from_secs(1);

pub struct Dispatcher {
    config: Arc<Config>,
    database: Database,
    slots: Arc<Slots>,
    wake: Arc<Notify>,
    answers: UnboundedSender<Exchange>,
    /// Under --once, the server's time at the start.
    due_by: Option<SystemTime>,
    /// Falls while the database is too slow to hand out a full claim in time.
    largest_claim: usize,
}

enum Next {
    Claim,
    Sleep(Duration),
    Finish,
}

impl Dispatcher {
    pub fn new(
        config: Arc<Config>,
        database: Database,
        wake: Arc<Notify>,
        answers: UnboundedSender<Exchange>,
        started: SystemTime,
    ) -> Self {
        let (due_by, largest_claim) = (config.once.then_some(started), config.concurrency);
        Dispatcher { slots: Slots::new(wake.clone()), config, database, wake, answers, due_by, largest_claim }
    }

    /// Works until it is told to stop or, under --once, until the work is done. Requests may then still be open.
    pub async fn run(mut self, mut stopping: watch::Receiver<bool>) -> Result<()> {
        let mut retry = Retry::new("claim requests");
        while !*stopping.borrow() {
            match self.step().await.inspect(|_| retry.succeeded()) {
                Ok(Next::Claim) => {}
                Ok(Next::Sleep(time)) => tokio::select! {
                    () = sleep(time) => {}
                    () = self.wake.notified() => {}
                    _ = stopping.changed() => {}
                },
                Ok(Next::Finish) => break,
                Err(error) if self.config.once => return Err(error.context("could not claim requests")),
                Err(error) => tokio::select! {
                    () = retry.failed(&error) => {}
                    _ = stopping.changed() => {}
                },
            }
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<Next> {
        let config = self.config.clone();
        // An open request may yet lead to another page.
        let was_idle = self.slots.is_idle();
        let (room, origins) = self.slots.room(&config);
        if room == 0 || origins.is_empty() {
            return Ok(Next::Sleep(LONGEST_SLEEP));
        }
        if self.due_by.is_some() && self.database.next_request_in(&config, &origins, self.due_by).await?.is_none() {
            return Ok(if was_idle { Next::Finish } else { Next::Sleep(LONGEST_SLEEP) });
        }

        let wanted = room.min(self.largest_claim);
        let (requests, age) = self.database.claim(&config, wanted, &origins).await?;
        let claimed = requests.len();
        self.send_all(requests, age);
        if claimed == wanted {
            return Ok(Next::Claim);
        }
        Ok(Next::Sleep(match self.database.next_request_in(&config, &origins, None).await? {
            Some(Duration::ZERO) if claimed > 0 => Duration::ZERO,
            Some(Duration::ZERO) => CONTENDED_SLEEP,
            wait => wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP),
        }))
    }

    /// Of a claim that came late, only one request is sent, so that a slow database still gets some work done.
    fn send_all(&mut self, mut requests: Vec<Request>, age: Duration) {
        if age <= MAX_TOKEN_AGE {
            self.largest_claim = self.config.concurrency.min(2 * self.largest_claim);
        } else if requests.len() > 1 {
            warn!("a claim took {age:.1?}, so {} of its requests go back unsent", requests.len() - 1);
            self.largest_claim = requests.len() / 2;
            for request in requests.drain(1..) {
                // The recorders outlive every sender.
                _ = self.answers.send(Exchange { request, answer: Answer::unsent(), slot: self.slots.take(None) });
            }
        }
        requests.into_iter().for_each(|request| self.send(request));
    }

    fn send(&self, request: Request) {
        let target = Url::parse(&request.url).ok().and_then(|url| Some((self.config.origins.of(&url)?.clone(), url)));
        let slot = self.slots.take(target.as_ref().map(|(origin, _)| origin));
        let (answers, timeout) = (self.answers.clone(), self.config.timeout);
        tokio::spawn(async move {
            let answer = match target {
                Some((origin, url)) => fetch(&origin, url, &request.validators, timeout).await,
                None => Answer::none("the worker's configuration does not list this origin".into()),
            };
            _ = answers.send(Exchange { request, answer, slot });
        });
    }
}
