//! Wakes the dispatcher when the database has new work, as after `request_refresh`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use log::info;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_postgres::Client;

use crate::connect::Connector;
use crate::retry::Retry;

/// How often to look for work where no notification can come, and to check the connection where one can.
const INTERVAL: Duration = Duration::from_millis(200);

pub async fn listen(connector: Arc<Connector>, wake: Arc<Notify>) {
    let mut retry = Retry::new("listen for new work");
    loop {
        let Err(error) = attend(&connector, &wake, &mut retry).await;
        retry.failed(&error).await;
    }
}

async fn attend(connector: &Connector, wake: &Arc<Notify>, retry: &mut Retry) -> Result<Infallible> {
    let client = connector.connect(Some(wake.clone())).await?;
    if is_pooled(&client, connector.connect(None).await?).await? {
        info!(
            "notifications do not pass through a pooler, so the worker looks for work every {INTERVAL:?}; listen_database avoids that"
        );
        drop(client);
        loop {
            wake.notify_one();
            sleep(INTERVAL).await;
        }
    }
    client.batch_execute("listen freshness_requests").await?;
    retry.succeeded();
    // For what came while no one listened.
    wake.notify_one();
    while !client.is_closed() {
        sleep(INTERVAL).await;
    }
    bail!("the connection was closed")
}

/// Whether two connections share their backends, or change them. LISTEN would then stay behind in someone else's session.
async fn is_pooled(ours: &Client, other: Client) -> Result<bool> {
    let mut backends = Vec::new();
    for client in [ours, ours, &other, &other, ours] {
        backends.push(client.query_typed_one("select pg_catalog.pg_backend_pid()", &[]).await?.try_get::<_, i32>(0)?);
    }
    Ok(!matches!(backends[..], [a, b, c, d, e] if a == b && a == e && c == d && a != c))
}
