//! Counts the requests that are open: claimed, and not yet recorded. A slow database thus slows the claims.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::config::Config;
use crate::origin::Origin;

pub struct Slots {
    open: Mutex<Open>,
    /// Told when a slot is given back.
    wake: Arc<Notify>,
}

#[derive(Default)]
struct Open {
    total: usize,
    by_origin: HashMap<String, usize>,
}

/// One open request. It ends when this is dropped.
pub struct Slot {
    slots: Arc<Slots>,
    origin: Option<Arc<Origin>>,
}

impl Slots {
    pub fn new(wake: Arc<Notify>) -> Arc<Self> {
        Arc::new(Slots { open: Mutex::default(), wake })
    }

    /// How many requests could be sent at once, and to which origins.
    ///
    /// Where there are several origins, no claim takes more than half of the free slots, and an origin that has twice
    /// as many as are free must wait. So one that hangs always leaves room for the others.
    pub fn room<'a>(&self, config: &'a Config) -> (usize, Vec<&'a str>) {
        let (open, names) = (self.open(), config.origins.names());
        let free = config.concurrency.saturating_sub(open.total);
        if names.len() == 1 {
            return (free, names.collect());
        }
        (free.div_ceil(2), names.filter(|name| open.by_origin.get(*name).is_none_or(|&held| held < 2 * free)).collect())
    }

    pub fn is_idle(&self) -> bool {
        self.open().total == 0
    }

    pub fn take(self: &Arc<Self>, origin: Option<&Arc<Origin>>) -> Slot {
        let mut open = self.open();
        open.total += 1;
        if let Some(origin) = origin {
            *open.by_origin.entry(origin.name.clone()).or_default() += 1;
        }
        Slot { slots: self.clone(), origin: origin.cloned() }
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().expect("no holder of the lock panics")
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.slots.open();
        open.total -= 1;
        if let Some(held) = self.origin.as_ref().and_then(|origin| open.by_origin.get_mut(&origin.name)) {
            *held -= 1;
        }
        self.slots.wake.notify_one();
    }
}
