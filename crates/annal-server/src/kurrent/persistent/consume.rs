//! One consumer's call: events go out, and answers come in.

use annal::{Delivery, Mark, limits};
use axum::{body::Body, http::HeaderMap, response::Response};
use tokio::sync::{mpsc, oneshot};

use super::{Found, host::Message, members::Member, name::Name, outstanding::Verdict};
use crate::{
    Caller,
    kurrent::{
        Answer, Status,
        grpc::{self, Inbound, Outbound},
        read::view_of,
        render::{Renderer, id_in},
        source::{Landmark, Source},
        state::View,
        status::Code,
        values,
        wire::{self, ConsumeReply, ConsumeRequest},
    },
};

/// A group has no more events than this out at once.
const BUFFER_EVENTS: i32 = 4096;
const PIECE_EVENTS: usize = 256;
const PARK: i32 = 1;
const SKIP: i32 = 3;

pub(super) async fn handle(caller: Caller, headers: HeaderMap, body: Body) -> Answer<Response> {
    let mut inbound = Inbound::small(&caller, body);
    let first: ConsumeRequest = inbound.first().await?;
    let options = first.options.ok_or_else(|| Status::missing("options"))?;
    let name = Name::of(options.stream, options.group)?;
    name.source().query(&caller)?;
    // Only now, so that a deletion takes no event from a consumer that was there to get it.
    let (view, _) = view_of(&caller, &name.source()).await?;
    let free_slots = options.buffer.clamp(1, BUFFER_EVENTS);
    let (outbox, deliveries) = mpsc::channel(free_slots as usize);
    let connection = headers.get("connection-name").and_then(|name| name.to_str().ok());
    let info = wire::ConsumerInfo {
        user: caller.name().unwrap_or_default().to_owned(),
        name: connection.unwrap_or_default().chars().take(limits::NAME_BYTES).collect(),
        free_slots,
        ..wire::ConsumerInfo::default()
    };
    let id = Mark::random().0;
    let (found, inbox) = join(&caller, &name, Member { id, outbox, info }).await?;
    let ids = options.id_form.unwrap_or_default();
    let renderer =
        Renderer::new(caller.clone(), name.source(), found.definition.resolves_links, ids);
    let seat = Seat { name, id, inbox };
    grpc::reply_with(&caller.clone(), |outbound| async move {
        tokio::select! {
            biased;
            ended = seat.listen(inbound) => ended,
            why = caller.dismissed() => Err(why.into()),
            ended = seat.deliver(deliveries, view, renderer, outbound) => ended,
        }
    })
}

async fn join(
    caller: &Caller,
    name: &Name,
    member: Member,
) -> Answer<(Found, mpsc::Sender<Message>)> {
    let mut hosts = caller.service.hosts.lock().await;
    let found = Found::load(caller, name).await?;
    let inbox = hosts.inbox(&caller.service, &found).await?;
    let (answer, answered) = oneshot::channel();
    _ = inbox.send(Message::Join(member, answer)).await;
    if !answered.await.map_err(|_| dropped(name))? {
        let message = "Maximum subscriptions reached";
        return Err(name.fails(Code::FailedPrecondition, "maximum-subscribers-reached", message));
    }
    Ok((found, inbox))
}

fn dropped(name: &Name) -> Status {
    let message = "The subscription was changed, deleted or restarted";
    name.fails(Code::Cancelled, "persistent-subscription-dropped", message)
}

/// A consumer's place in a running group.
struct Seat {
    name: Name,
    id: u64,
    inbox: mpsc::Sender<Message>,
}

impl Seat {
    async fn settle(&self, ids: Vec<annal::Uuid>, verdict: Verdict) {
        _ = self.inbox.send(Message::Settle { member: self.id, ids, verdict }).await;
    }

    async fn listen(&self, mut inbound: Inbound) -> Answer<()> {
        inbound.renew(false);
        while let Some(ConsumeRequest { ack, nack, .. }) = inbound.next().await? {
            let is_ack = ack.is_some();
            let wire::Answer { ids, action, mut reason } = ack.or(nack).unwrap_or_default();
            reason.truncate(reason.floor_char_boundary(limits::NAME_BYTES));
            if reason.is_empty() {
                reason.push_str("a consumer gave it back");
            }
            let verdict = match action {
                _ if is_ack => Verdict::Handled,
                SKIP => Verdict::Handled,
                PARK => Verdict::Park(reason),
                _ => Verdict::Retry(reason),
            };
            let ids: annal::Result<_> = ids.iter().map(|id| values::id_of(Some(id))).collect();
            self.settle(ids?, verdict).await;
            drop(inbound.take_share());
            inbound.forgive();
            inbound.renew(false);
        }
        Ok(())
    }

    async fn deliver(
        &self,
        mut deliveries: mpsc::Receiver<Delivery>,
        view: View,
        mut renderer: Renderer,
        mut outbound: Outbound,
    ) -> Answer<()> {
        let (caller, source) = (renderer.caller.clone(), renderer.source.clone());
        // Clients check this name.
        let confirmation = Some(wire::Confirmation { subscription: self.name.consumer() });
        outbound.push(&ConsumeReply { confirmation, event: None }).await?;
        outbound.flush().await?;
        let (mut piece, mut last) = (Vec::new(), None::<Landmark>);
        while deliveries.recv_many(&mut piece, PIECE_EVENTS).await > 0 {
            renderer.prepare(&piece.iter().map(Delivery::event).collect::<Vec<_>>()).await?;
            for delivery in piece.drain(..) {
                if matches!(source, Source::Stream(_)) && !view.shows(delivery.event()) {
                    self.settle(vec![id_in(&source, delivery.event())], Verdict::Handled).await;
                    continue;
                }
                let (position, mut count) = (delivery.event().position(), 0);
                if source.is_links() {
                    count = source.rank(&caller, position, last).await?;
                    last = Some(Landmark { position, count });
                }
                let event = caller.delivered(&delivery).await?;
                let event = renderer.render(event.get(), count.saturating_sub(1)).await?;
                let retries = Some((delivery.attempt() - 1).cast_signed());
                let event = Some(wire::Resolved { retries, ..event });
                outbound.push(&ConsumeReply { event, confirmation: None }).await?;
            }
            outbound.flush().await?;
        }
        Err(dropped(&self.name))
    }
}
