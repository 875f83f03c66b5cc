//! Hand-written projections, whose handlers give Redis commands.

use std::{collections::HashMap, mem, ops::Deref, sync::Arc, time::Duration};

use annal::{
    Batch, Checkpoint, Consumer, DomainEvent, Error, Event, Failure, HandlerError, Projection,
    Result, Store, limits,
    sink::{Claim, Fold, Projector, Sink},
};
use async_trait::async_trait;
use parking_lot::Mutex;
use redis::{Arg, Cmd, FromRedisValue, Value};

use super::RedisSink;
use crate::sinks::fenced;

/// The commands that touch only the key that comes first, and do the same at each replay.
const WRITES: &str = "APPEND BITFIELD DECR DECRBY DEL EXPIRE EXPIREAT GEOADD HDEL HINCRBY \
    HINCRBYFLOAT HMSET HSET HSETNX INCR INCRBY INCRBYFLOAT LINSERT LPOP LPUSH LPUSHX LREM LSET LTRIM \
    PERSIST PEXPIRE PEXPIREAT PFADD PSETEX RPOP RPUSH RPUSHX SADD SET SETBIT SETEX SETNX SETRANGE SREM \
    UNLINK ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE";
const READS: &str = "BITCOUNT BITFIELD_RO BITPOS EXISTS GEODIST GEOPOS GEOSEARCH GET GETBIT \
    GETRANGE HEXISTS HGET HGETALL HKEYS HLEN HMGET HSCAN HVALS LINDEX LLEN LPOS LRANGE PFCOUNT PTTL \
    SCARD SISMEMBER SMEMBERS SMISMEMBER SSCAN STRLEN TTL ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANGE \
    ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE";
/// Every word after these is a key.
const OF_MANY_KEYS: &str = "DEL EXISTS PFCOUNT UNLINK";

/// A script can pass on no more than 8,000.
const COMMAND_WORDS: usize = 7000;
/// Redis serves nobody else during a commit.
const COMMIT_COMMANDS: usize = 10_000;
const COMMIT_BYTES: usize = 4 << 20;

type Handler = Arc<dyn Fn(Event<'_>) -> Result<Vec<Cmd>, HandlerError> + Send + Sync>;

impl RedisSink {
    /// Runs `projection` as Redis commands, which `handler` gives for each event. Each command has
    /// one key, which the sink puts under the prefix of the projection's current generation.
    pub async fn project<E: DomainEvent>(
        &self,
        store: &Store,
        projection: Projection,
        handler: impl Fn(E, Event<'_>) -> Result<Vec<Cmd>, HandlerError> + Send + Sync + 'static,
    ) -> Result<RedisView> {
        let (projection, query) = projection.reading::<E>();
        let handler: Handler = Arc::new(move |stored| {
            let mut commands = Vec::new();
            for event in query.decode(stored)? {
                commands.append(&mut handler(event, stored)?);
            }
            Ok(commands)
        });
        let commands = Commands { sink: self.clone(), handler, refused: Arc::default() };
        let consumer = projection.start(store, Arc::new(commands)).await?;
        Ok(RedisView { consumer, sink: self.clone(), position: 0 })
    }
}

/// A command's words, if it is one of `allowed` and has one key.
fn words_of<'a>(command: &'a Cmd, allowed: &str) -> Result<Vec<&'a [u8]>> {
    let simple = |word| match word {
        Arg::Simple(bytes) => Ok(bytes),
        _ => Err(Error::invalid("command", "give a cursor with `arg`, and not with `cursor_arg`")),
    };
    let words: Vec<&[u8]> = command.args_iter().map(simple).collect::<Result<_>>()?;
    let name = words.first().copied().unwrap_or_default();
    let is_in = |list: &str| list.split(' ').any(|it| it.as_bytes().eq_ignore_ascii_case(name));
    let fault = match words.len() {
        _ if !is_in(allowed) => format!("is not one of {allowed}"),
        1 => "needs a key".to_owned(),
        3.. if is_in(OF_MANY_KEYS) => "can have only one key here".to_owned(),
        count => return limits::check("command", count, COMMAND_WORDS, "words").map(|()| words),
    };
    Err(Error::invalid("command", format!("{} {fault}", String::from_utf8_lossy(name))))
}

#[derive(Clone)]
struct Commands {
    sink: RedisSink,
    handler: Handler,
    /// What Redis said to events' commands. It shows only at a commit, when the generation is
    /// already spoilt, so the failure is raised when the rebuild reaches that event.
    refused: Arc<Mutex<HashMap<Checkpoint, String>>>,
}

#[async_trait]
impl Projector for Commands {
    fn sink(&self) -> &dyn Sink {
        &self.sink
    }

    async fn open(&self, _: &Claim) -> Result<Box<dyn Fold>> {
        Ok(Box::new(Queue { source: self.clone(), commands: Vec::new(), size_bytes: 0 }))
    }
}

struct Queue {
    source: Commands,
    /// Each with its event.
    commands: Vec<(Checkpoint, Cmd)>,
    size_bytes: usize,
}

#[async_trait]
impl Fold for Queue {
    async fn apply(&mut self, _: &Claim, events: &Batch) -> Result<(), Failure> {
        for event in events.iter() {
            Failure::guard(event, || {
                if let Some(cause) = self.source.refused.lock().get(&event.checkpoint()) {
                    return Err(format!("Redis refused a command: {cause}").into());
                }
                for command in (self.source.handler)(event)? {
                    let words = words_of(&command, WRITES)?;
                    self.size_bytes += words.iter().map(|word| word.len()).sum::<usize>();
                    self.commands.push((event.checkpoint(), command));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.commands.len() >= COMMIT_COMMANDS || self.size_bytes >= COMMIT_BYTES
    }

    async fn commit(&mut self, claim: &Claim, checkpoint: Checkpoint) -> Result<()> {
        let (commands, sink) = (mem::take(&mut self.commands), &self.source.sink);
        self.size_bytes = 0;
        let mut call = sink.call_claimed("commit_commands", claim);
        call.arg((checkpoint.position, checkpoint.mark.0));
        for (_, command) in &commands {
            let words = words_of(command, WRITES)?;
            call.arg(words.len()).arg(words);
        }
        let (failed, cause): (usize, String) = sink.send_claimed(&call, claim).await?;
        let Some((event, _)) = failed.checked_sub(1).and_then(|at| commands.get(at)) else {
            return Ok(());
        };
        self.source.refused.lock().insert(*event, cause);
        Err(fenced(claim))
    }
}

/// A running projection in Redis. It is also a [`Consumer`], which gives it `wait_for` and
/// `catch_up`.
#[derive(Clone)]
#[must_use = "a projection stops when its last handle is dropped"]
pub struct RedisView {
    consumer: Consumer,
    sink: RedisSink,
    position: u64,
}

impl Deref for RedisView {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl RedisView {
    /// A handle whose queries first wait for `position`, so that they see the write that got it.
    pub fn at_least(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// A handle whose waits end after `timeout`, in place of ten seconds.
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { consumer: self.consumer.timeout(timeout), ..self.clone() }
    }

    /// Runs a command that reads one key, which is named as the handler names it.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let words = words_of(command, READS)?;
        let call = self.sink.call("query", self.name()).arg(words.len()).arg(words).take();
        let read = || async {
            let found: Option<(u64, Option<String>, Value)> =
                self.sink.connection.send(&call).await?;
            Ok(found.map(|(position, refusal, reply)| (position, refusal.map_or(Ok(reply), Err))))
        };
        let reply = self.answer(self.position, read).await?;
        let reply = reply.map_err(|cause| Error::invalid("command", cause))?;
        // The client's own message would quote the reply.
        let unfit = format!("the reply is no {}", std::any::type_name::<T>());
        T::from_redis_value(reply).map_err(|_| Error::invalid("command", unfit))
    }
}
