//! Persistent subscriptions. Each is one of Annal's consumer groups, which keeps its progress,
//! retries, time-outs and parked events. What is added here is who gets which event.

mod consume;
mod definition;
mod host;
mod hosts;
mod info;
mod members;
mod name;
mod outstanding;

use std::time::Duration;

use annal::{Conflict, ConsumerKind, ConsumerStatus, Error, Problem, Start, limits};
use annal_core::CellGuard;
use axum::{body::Body, response::Response};
use tokio::time::{Instant, sleep};

pub(crate) use self::hosts::Hosts;
use self::{
    definition::{Definition, GROUPS},
    name::Name,
};
use super::{
    Answer, Status, grpc, read::past_the_end, source::Source, status::Code, values::END, wire,
};
use crate::{Caller, Need, Right, Route};

/// How long a deletion waits for another server to stop the group, or for its lease to run out.
const REMOVAL_TIME: Duration = Duration::from_secs(20);
const REMOVAL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn routes() -> Vec<Route> {
    macro_rules! route {
        ($method:literal, $need:expr, $handler:expr) => {{
            let path = concat!(
                "/event_store.client.persistent_subscriptions.PersistentSubscriptions/",
                $method
            );
            Route::post(path, $need, $handler)
        }};
    }
    vec![
        route!("Create", Need::Right(Right::Admin), create),
        route!("Update", Need::Right(Right::Admin), update),
        route!("Delete", Need::Right(Right::Admin), delete),
        route!("ReplayParked", Need::Right(Right::Admin), replay),
        route!("RestartSubsystem", Need::Unlimited(Right::Admin), restart),
        route!("Read", Need::Right(Right::Consume), consume::handle),
        route!("GetInfo", Need::Right(Right::Read), info::one),
        route!("List", Need::Right(Right::Read), info::list),
    ]
}

/// A subscription that exists, and that the caller reaches all of.
struct Found {
    definition: Definition,
    revision: u64,
    status: ConsumerStatus,
}

impl Found {
    async fn load(caller: &Caller, name: &Name) -> Answer<Self> {
        name.source().query(caller)?;
        let stored = Definition::load(&caller.service.store, name).await?;
        let (definition, revision) =
            stored.filter(|(it, _)| !it.is_deleted).ok_or_else(|| name.missing())?;
        let status = status_of(caller, name).await?.ok_or_else(|| name.missing())?;
        caller.grant().check_covers(&status.query)?;
        Ok(Self { definition, revision, status })
    }
}

/// A definition outlives its group if an operator removes that as any other consumer.
async fn status_of(caller: &Caller, name: &Name) -> Answer<Option<ConsumerStatus>> {
    match caller.service.store.consumers().status(&name.consumer()).await {
        Err(Error::Invalid { problem: Problem::NotFound, .. }) => Ok(None),
        status => Ok(Some(status?)),
    }
}

fn done() -> Answer<Response> {
    grpc::reply(&wire::Empty {})
}

/// Finishes `work` even if the client goes, so that no subscription is left half made or deleted.
async fn to_the_end(work: impl Future<Output = Answer<()>> + Send + 'static) -> Answer<Response> {
    tokio::spawn(work).await.map_err(Error::unavailable)?.and_then(|()| done())
}

async fn create(caller: Caller, body: Body) -> Answer<Response> {
    let mut definition = Definition::of(grpc::receive(&caller, body).await?)?;
    to_the_end(async move {
        let (store, source) = (&caller.service.store, definition.name.source());
        let query = source.query(&caller)?;
        let start = match (definition.origin.unwrap_or(0), &source) {
            (END, _) => Start::Now,
            (position, Source::All) => match caller.head().await?.position {
                head if position > head + 1 => return Err(past_the_end(position, head)),
                _ => Start::After(position.saturating_sub(1)),
            },
            (revision, _) => {
                definition.passed = if source.is_links() { 0 } else { revision };
                Start::After(source.seek(&caller, revision).await?.position)
            }
        };
        if let Some(filter) = definition.filter.clone() {
            filter.compile().await?;
        }
        finish_deletion(&caller, &definition.name).await?;
        let _turn = caller.service.hosts.lock().await;
        if status_of(&caller, &definition.name).await?.is_some() {
            let (exception, message) =
                ("persistent-subscription-exists", "The subscription exists");
            return Err(definition.name.fails(Code::AlreadyExists, exception, message));
        }
        let count = Definition::all(store).await?.len();
        limits::check("group", count + 1, GROUPS, "persistent subscriptions")?;
        definition.save(store, CellGuard::Any).await?;
        match definition.start(store, query, start).await {
            Ok(group) => group.shutdown().await,
            Err(error) => {
                definition.delete(store, CellGuard::Any).await?;
                return Err(error.into());
            }
        }
        Ok(())
    })
    .await
}

/// The group goes on where it was, with the filter that it had.
async fn update(caller: Caller, body: Body) -> Answer<Response> {
    let wanted = Definition::of(grpc::receive(&caller, body).await?)?;
    let mut hosts = caller.service.hosts.lock().await;
    let Found { definition, revision, .. } = Found::load(&caller, &wanted.name).await?;
    let mut changed = wanted;
    (changed.filter, changed.passed) = (definition.filter, definition.passed);
    changed.save(&caller.service.store, CellGuard::Revision(revision)).await?;
    hosts.stop(&changed.name).await;
    done()
}

async fn delete(caller: Caller, body: Body) -> Answer<Response> {
    let request: wire::RemoveRequest = grpc::receive(&caller, body).await?;
    let options = request.options.ok_or_else(|| Status::missing("options"))?;
    let name = Name::of(options.stream, options.group)?;
    to_the_end(async move {
        if finish_deletion(&caller, &name).await? {
            return Ok(());
        }
        let mut hosts = caller.service.hosts.lock().await;
        let Found { mut definition, revision, .. } = Found::load(&caller, &name).await?;
        // First, because that is how other servers learn to stop it.
        definition.is_deleted = true;
        definition.save(&caller.service.store, CellGuard::Revision(revision)).await?;
        hosts.stop(&name).await;
        drop(hosts);
        finish_deletion(&caller, &name).await.map(drop)
    })
    .await
}

/// Removes what is left of a subscription whose deletion has begun, and says whether there was one.
async fn finish_deletion(caller: &Caller, name: &Name) -> Answer<bool> {
    name.source().query(caller)?;
    let (store, due) = (&caller.service.store, Instant::now() + REMOVAL_TIME);
    loop {
        // Each time anew, since another call may have finished it and used the name again.
        let turn = caller.service.hosts.lock().await;
        let stored = Definition::load(store, name).await?;
        let Some((definition, revision)) = stored.filter(|(it, _)| it.is_deleted) else {
            return Ok(false);
        };
        let removed = match status_of(caller, name).await? {
            Some(status) if status.kind == ConsumerKind::Group => {
                caller.grant().check_covers(&status.query)?;
                store.consumers().remove(&status.name).await
            }
            _ => Ok(()),
        };
        match removed {
            Ok(()) | Err(Error::Invalid { problem: Problem::NotFound, .. }) => {
                return match definition.delete(store, CellGuard::Revision(revision)).await {
                    Ok(()) | Err(Error::Conflict(Conflict::Cell { .. })) => Ok(true),
                    Err(error) => Err(error.into()),
                };
            }
            Err(error) if Instant::now() >= due => return Err(error.into()),
            Err(_) => drop(turn),
        }
        sleep(REMOVAL_INTERVAL).await;
    }
}

async fn replay(caller: Caller, body: Body) -> Answer<Response> {
    let request: wire::ReplayRequest = grpc::receive(&caller, body).await?;
    let options = request.options.ok_or_else(|| Status::missing("options"))?;
    let Found { status, .. } =
        Found::load(&caller, &Name::of(options.stream, options.group)?).await?;
    let consumers = caller.service.store.consumers();
    match options.stop_at.map(|count| count.max(0).cast_unsigned()).filter(|it| *it < status.parked)
    {
        None => _ = consumers.retry_parked(&status.name, None).await?,
        Some(count) => {
            for parked in consumers.parked(&status.name).await?.iter().take(count as usize) {
                consumers.retry_parked(&status.name, Some(parked.event.position)).await?;
            }
        }
    }
    done()
}

async fn restart(caller: Caller, body: Body) -> Answer<Response> {
    grpc::receive::<wire::Empty>(&caller, body).await?;
    caller.service.hosts.lock().await.stop_all().await;
    done()
}
