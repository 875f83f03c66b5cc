//! Read models in Redis: keyed views, and projections that write commands of their own.
//!
//! Each change goes through one script, which checks the claim and moves the checkpoint with it.

mod commands;
mod connection;
mod rows;

use std::{sync::Arc, time::Duration};

use annal::{
    Checkpoint, Mark, Result,
    sink::{Claim, Generation, Sink},
};
use async_trait::async_trait;
use parking_lot::Mutex;
pub use redis::Cmd;
use redis::{FromRedisValue, cmd};

pub use self::commands::RedisView;
use self::connection::Connection;
use crate::sinks::{check_namespace, fenced};

const SCRIPT: &str = include_str!("sink.lua");
const AUDIT_INTERVAL: Duration = Duration::from_secs(1);

/// Read models under one prefix of a Redis database's keys. Clones share its connection.
#[derive(Clone)]
pub struct RedisSink {
    connection: Arc<Connection>,
    namespace: Arc<str>,
    identity: Arc<Mutex<String>>,
}

/// A generation as the script gives it.
type Described = (u64, String, u64, u64);

fn generation((id, edition, position, mark): Described) -> Generation {
    Generation { id, edition, checkpoint: Checkpoint { position, mark: Mark(mark) } }
}

fn identity_key(namespace: &str) -> String {
    format!("{namespace}:$identity")
}

impl RedisSink {
    /// Connects to a `redis://` or `rediss://` URL. All its keys begin with `namespace` and a
    /// colon, and each store needs a namespace of its own.
    pub async fn open(url: &str, namespace: &str) -> Result<Self> {
        check_namespace(namespace)?;
        let connection = Arc::new(Connection::new(url)?);
        // It reads first, so that a server that is full can still answer queries.
        let script = "return redis.call('GET', KEYS[1]) or (redis.call('SET', KEYS[1], ARGV[1]) and ARGV[1])";
        let mut identify = cmd("EVAL");
        identify.arg((script, 1, identity_key(namespace), format!("{:016x}", Mark::random().0)));
        let identity: String = connection.send(&identify).await?;
        Ok(Self { connection, namespace: namespace.into(), identity: Arc::new(identity.into()) })
    }

    /// A call of one of the script's operations.
    fn call(&self, operation: &str, projection: &str) -> Cmd {
        let catalog = format!("{}:{projection}", self.namespace);
        cmd("EVAL").arg((SCRIPT, 2, catalog, identity_key(&self.namespace), operation)).take()
    }

    /// A call of an operation that needs the claim to hold. Send it with [`Self::send_claimed`].
    fn call_claimed(&self, operation: &str, claim: &Claim) -> Cmd {
        let Claim { projection, generation, token, checkpoint } = claim;
        let words = (generation, token, checkpoint.position, checkpoint.mark.0);
        self.call(operation, projection).arg(words).take()
    }

    async fn send_claimed<T: FromRedisValue>(&self, call: &Cmd, claim: &Claim) -> Result<T> {
        self.connection.send::<Option<T>>(call).await?.ok_or_else(|| fenced(claim))
    }

    /// Deletes the keys of generations that are gone, a few at a time.
    async fn sweep(&self, projection: &str) -> Result<()> {
        let mut cursor = 0_u64;
        loop {
            cursor = self.connection.send(self.call("sweep", projection).arg(cursor)).await?;
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}

#[async_trait]
impl Sink for RedisSink {
    fn identity(&self) -> String {
        self.identity.lock().clone()
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        let live: Option<Described> = self.connection.send(&self.call("live", projection)).await?;
        Ok(live.map(generation))
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        // A counter would begin again after a wipe.
        let Mark(new_id) = Mark::random();
        let call =
            self.call("claim", projection).arg((edition, token, new_id, self.identity())).take();
        let (described, identity) = self.connection.send(&call).await?;
        *self.identity.lock() = identity;
        let Generation { id, checkpoint, .. } = generation(described);
        if id == new_id {
            // What is left of a lost generation may be taking the room that this one needs.
            self.sweep(projection).await?;
        }
        Ok(Claim { projection: projection.to_owned(), generation: id, token, checkpoint })
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        let is_live: bool = self.send_claimed(&self.call_claimed("promote", claim), claim).await?;
        if is_live {
            self.sweep(&claim.projection).await?;
        }
        Ok(is_live)
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        self.connection.send::<()>(self.call("discard", projection).arg(generation)).await?;
        self.sweep(projection).await
    }

    async fn audit(&self, claim: &Claim) -> Result<Option<Duration>> {
        self.send_claimed::<()>(&self.call_claimed("audit", claim), claim).await?;
        Ok(Some(AUDIT_INTERVAL))
    }

    /// The sweep after a switch may have been cut short.
    async fn purge(&self, projection: &str, _: Option<u64>) -> Result<()> {
        self.sweep(projection).await
    }
}
