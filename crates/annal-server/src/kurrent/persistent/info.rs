//! GetInfo and List.

use annal::{ConsumerState, ConsumerStatus};
use axum::{body::Body, response::Response};

use super::{
    Found,
    definition::Definition,
    name::{Name, source_of},
    status_of,
};
use crate::{
    Caller,
    kurrent::{Answer, Status, grpc, source::Source, wire},
};

pub(super) async fn one(caller: Caller, body: Body) -> Answer<Response> {
    let request: wire::InfoRequest = grpc::receive(&caller, body).await?;
    let options = request.options.ok_or_else(|| Status::missing("options"))?;
    let found = Found::load(&caller, &Name::of(options.stream, options.group)?).await?;
    grpc::reply(&wire::InfoReply {
        info: Some(describe(&caller, &found.definition, &found.status).await?),
    })
}

pub(super) async fn list(caller: Caller, body: Body) -> Answer<Response> {
    let request: wire::ListRequest = grpc::receive(&caller, body).await?;
    let wanted = request.options.and_then(|options| options.source);
    let wanted = wanted.map(|wanted| source_of(wanted.stream)).transpose()?;
    let mut groups = Vec::new();
    for definition in Definition::all(&caller.service.store).await? {
        if wanted.as_ref().is_none_or(|wanted| *wanted == definition.name.source())
            && let Some(status) = status_of(&caller, &definition.name).await?
            && caller.grant().covers(&status.query)
        {
            groups.push(describe(&caller, &definition, &status).await?);
        }
    }
    grpc::reply(&wire::ListReply { groups })
}

async fn describe(
    caller: &Caller,
    definition: &Definition,
    status: &ConsumerStatus,
) -> Answer<wire::GroupInfo> {
    let source = definition.name.source();
    let (handled, known) = match source {
        Source::All => (status.position, source.count(caller).await?),
        _ => (source.rank(caller, status.position, None).await?, source.count(caller).await?),
    };
    let place = |count: u64| match count.cast_signed() {
        0 => String::new(),
        position if source == Source::All => definition.place(position),
        count => definition.place(count - 1),
    };
    let consumers = caller.service.hosts.consumers(&definition.name).await;
    let in_flight = consumers.iter().map(|consumer| consumer.in_flight).sum();
    let state = match status.state {
        ConsumerState::Paused | ConsumerState::Failed => "NotReady",
        _ => "Live",
    };
    Ok(wire::GroupInfo {
        status: state.to_owned(),
        checkpoint: place(handled),
        last_known: place(known),
        delivered: consumers.iter().map(|consumer| consumer.delivered).sum(),
        in_flight,
        outstanding: in_flight,
        parked: status.parked.cast_signed(),
        consumers,
        ..definition.info()
    })
}
