//! Waiting for the head. It is polled while anyone waits; notifications only cut the pauses short.

use std::{sync::Arc, time::Duration};

use annal_core::{Checkpoint, Error, Result};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_postgres::{Client, types::Type};

use crate::{
    columns::{checkpoint, signed},
    connect::Connection,
    database::Database,
    fault::{Fault, Outcome},
    schema::Schema,
};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// NOTIFY takes a lock on the whole server, so it is sent after the commit, and no oftener than this.
const NOTIFY_EVERY: Duration = Duration::from_millis(10);

pub(crate) fn closed() -> Error {
    Error::unavailable("the store is closed")
}

#[derive(Default)]
struct State {
    head: Checkpoint,
    /// Where the log ended before it last lost its tail.
    lost_head: u64,
    /// Counts the times that every wait was ended: by a change of history, or else by `failure`.
    alarms: u64,
    failure: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Head {
    state: watch::Sender<State>,
    is_closed: watch::Sender<bool>,
    wanted: Notify,
    written: Notify,
}

impl Head {
    pub fn start(database: &Arc<Database>) -> Arc<Self> {
        let head = Arc::new(Self::default());
        let (own, database) = (head.clone(), database.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = own.poll(&database) => {}
                () = own.announce(&database), if database.notifies => {}
                () = own.until_closed() => {}
            }
        });
        head
    }

    pub fn observe(&self, head: Checkpoint) {
        self.state.send_if_modified(|state| {
            let is_further = head.position > state.head.position;
            if is_further {
                state.head = head;
            }
            is_further
        });
    }

    pub fn written(&self, head: Checkpoint) {
        self.observe(head);
        self.written.notify_one();
    }

    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    pub async fn until_closed(&self) {
        _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    /// Also ends when the log has lost events that the caller may have seen, so that its next read
    /// says so even if nothing more is written.
    pub async fn wait(&self, position: u64) -> Result<()> {
        let mut state = self.state.subscribe();
        let alarms = state.borrow().alarms;
        self.wanted.notify_one();
        let has_news = |state: &State| {
            let is_lost = state.head.position < position && position <= state.lost_head;
            state.head.position > position || is_lost
        };
        tokio::select! {
            biased;
            Ok(state) = state.wait_for(|state| has_news(state) || state.alarms != alarms) => {
                state.failure.clone().filter(|_| !has_news(&state)).map_or(Ok(()), Err)
            }
            () = self.until_closed() => Err(closed()),
        }
    }

    async fn poll(&self, database: &Database) {
        let (mut connection, mut patience) = (None, database.patience());
        loop {
            if self.state.receiver_count() == 0 {
                self.wanted.notified().await;
            }
            match self.look(database, connection.take()).await {
                Ok(kept) => {
                    _ = timeout(POLL_EVERY, connection.insert(kept).notified()).await;
                    patience = database.patience();
                }
                Err(fault) => {
                    if let Err(fault) = patience.bear(fault).await {
                        let failure = Some(fault.into());
                        self.state
                            .send_modify(|it| (it.failure, it.alarms) = (failure, it.alarms + 1));
                        patience = database.patience();
                        sleep(POLL_EVERY).await;
                    }
                }
            }
        }
    }

    async fn look(&self, database: &Database, kept: Option<Connection>) -> Outcome<Connection> {
        let connection = match kept.filter(Connection::is_reusable) {
            Some(kept) => kept,
            None => {
                let connection = database.connector.connect().await?;
                // A LISTEN through a pooler stays on a session that others get next, and a
                // notification there can put PgBouncer out of step with it.
                if database.notifies && connection.owns_its_session() {
                    // A standby refuses this, and is polled like any other.
                    _ = connection.batch_execute(&format!("LISTEN {}", database.schema)).await;
                }
                connection
            }
        };
        let known = self.state.borrow().head;
        let asked = head_after(&connection, &database.schema, known);
        let silent = |_| Fault::Passing("no answer within connect_timeout".into());
        match timeout(database.connector.timeout, asked).await.map_err(silent)?? {
            (head, true) => self.observe(head),
            (head, false) => self.state.send_modify(|state| {
                let alarms = state.alarms + 1;
                *state = State { head, lost_head: known.position, alarms, failure: None };
            }),
        }
        Ok(connection)
    }

    async fn announce(&self, database: &Database) {
        let notify = format!("NOTIFY {}", database.schema);
        // Nothing is lost with a notification, so its commit need not wait for a disk or a standby.
        let notify = format!("SELECT set_config('synchronous_commit', 'off', true); {notify}");
        loop {
            self.written.notified().await;
            if let Ok(lease) = database.lease().await {
                _ = lease.batch_execute(&notify).await;
            }
            sleep(NOTIFY_EVERY).await;
        }
    }
}

/// The head, and whether the log holds `known`.
pub(crate) async fn head_after(
    client: &Client,
    schema: &Schema,
    known: Checkpoint,
) -> Outcome<(Checkpoint, bool)> {
    let sql = format!(
        "SELECT head, head_mark, known_mark FROM {schema}.read(NULL, 0, 0, false, 0, 0, NULL, $1)"
    );
    let row = client.query_typed_one(&sql, &[(&signed(known.position), Type::INT8)]).await?;
    let mark = row.try_get::<_, Option<i64>>("known_mark")?;
    let is_held = known.position == 0 || mark == Some(known.mark.0.cast_signed());
    Ok((checkpoint(&row, "head", "head_mark")?, is_held))
}
