//! gRPC's framing. A gRPC library would set memory aside on the word of a message's length, where
//! the server's quotas count bytes as they arrive.

use std::{mem, sync::Arc};

use annal::{Error, NewEvent, Result, limits};
use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue},
    response::Response,
};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::{Message, encoding};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::{Instant, timeout_at},
};

use super::{Answer, Status, status::Code};
use crate::{
    Caller, Rejection,
    backlog::Unhurried,
    input::{FREE_BYTES, SMALL_BODY_BYTES},
    service::Service,
};

pub(super) const MEDIA_TYPE: &str = "application/grpc";
/// Whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// An append's events and checks. An empty one takes 2 bytes to send, and a hundred times that to hold.
const FIELDS: usize = 2 * limits::APPEND_EVENTS + 16;
/// The same, with the fields of its events and of their properties.
const NESTED_FIELDS: usize = 40 * limits::APPEND_EVENTS;
const PIECE_BYTES: usize = 64 << 10;

pub(super) fn frame(message: &impl Message, out: &mut Vec<u8>) {
    let size_bytes = message.encoded_len();
    out.reserve(PREFIX_BYTES + size_bytes);
    out.push(0);
    out.extend_from_slice(&(size_bytes as u32).to_be_bytes());
    _ = message.encode(out);
}

/// Takes the first message off `buffer`, if all of it is there.
pub(super) fn unframe<M: Message + Default>(
    buffer: &mut BytesMut,
    limit_bytes: usize,
) -> Result<Option<M>> {
    let Some(&[compressed, ref length @ ..]) = buffer.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    if compressed != 0 {
        return Err(Error::invalid("message", "is compressed; switch compression off"));
    }
    let size_bytes = u32::from_be_bytes(*length) as usize;
    limits::check("message", size_bytes, limit_bytes, "bytes")?;
    let Some(message) = buffer.get(PREFIX_BYTES..PREFIX_BYTES + size_bytes) else {
        return Ok(None);
    };
    if size_bytes > FIELDS {
        limits::check("message", fields(message).take(FIELDS + 1).count(), FIELDS, "fields")?;
    }
    let message = super::rationed::decode(message, NESTED_FIELDS)?;
    buffer.advance(PREFIX_BYTES + size_bytes);
    if size_bytes > PIECE_BYTES {
        // A call that stays open must not keep the room that its largest message needed.
        *buffer = BytesMut::from(&**buffer);
    }
    Ok(Some(message))
}

/// A message's own fields, as far as it is well-formed.
fn fields(mut message: &[u8]) -> impl Iterator<Item = ()> {
    std::iter::from_fn(move || {
        let (number, kind) = encoding::decode_key(&mut message).ok()?;
        encoding::skip_field(kind, number, &mut message, encoding::DecodeContext::default()).ok()
    })
}

/// A call's messages as they arrive, with their share of the server's memory.
pub(super) struct Inbound {
    service: Arc<Service>,
    body: Body,
    buffer: BytesMut,
    limit_bytes: usize,
    free_bytes: usize,
    share: Option<OwnedSemaphorePermit>,
    /// When what the client has begun to send must be complete.
    due: Option<Instant>,
}

impl Inbound {
    /// For a call that holds events.
    pub fn large(caller: &Caller, body: Body) -> Self {
        let service = caller.service.clone();
        Self {
            limit_bytes: service.limits.request_bytes,
            due: Some(Instant::now() + service.limits.idle_time),
            service,
            body,
            buffer: BytesMut::new(),
            free_bytes: FREE_BYTES,
            share: None,
        }
    }

    pub fn small(caller: &Caller, body: Body) -> Self {
        Self { limit_bytes: SMALL_BODY_BYTES, ..Self::large(caller, body) }
    }

    /// The next message, or `None` at the end. Dropping the future loses nothing.
    pub async fn next<M: Message + Default>(&mut self) -> Answer<Option<M>> {
        loop {
            if let Some(message) = unframe(&mut self.buffer, self.limit_bytes)? {
                return Ok(Some(message));
            }
            let frame = match self.due {
                Some(due) => timeout_at(due, self.body.frame()).await,
                None => Ok(self.body.frame().await),
            };
            match frame.map_err(|_| Rejection::TooSlow)? {
                Some(Ok(frame)) => self.add(&frame.into_data().unwrap_or_default())?,
                Some(Err(cause)) => return Err(Status::new(Code::Cancelled, cause.to_string())),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Status::invalid("message", "is cut short")),
            }
        }
    }

    pub async fn first<M: Message + Default>(&mut self) -> Answer<M> {
        self.next().await?.ok_or_else(|| Status::missing("message"))
    }

    fn add(&mut self, piece: &[u8]) -> Answer<()> {
        self.count(piece.len())?;
        self.due.get_or_insert_with(|| Instant::now() + self.service.limits.idle_time);
        self.buffer.extend_from_slice(piece);
        Ok(())
    }

    /// Counts what events take to hold beyond their bytes. Each gets a copy of its stream's name.
    pub fn hold(&mut self, events: usize, stream: &str) -> Answer<()> {
        self.count(events * (size_of::<NewEvent>() + stream.len()))
    }

    fn count(&mut self, size_bytes: usize) -> Answer<()> {
        let counted = size_bytes.saturating_sub(self.free_bytes);
        self.free_bytes = self.free_bytes.saturating_sub(size_bytes);
        if counted > 0 {
            let more = self.service.incoming_bytes.take(counted)?;
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        Ok(())
    }

    /// In a call that stays open, gives what was counted for the messages so far to their holder.
    pub fn take_share(&mut self) -> Option<OwnedSemaphorePermit> {
        self.share.take()
    }

    /// Starts the client's time afresh. Unless it owes more, it may be silent as long as it likes.
    pub fn renew(&mut self, owes_more: bool) {
        let is_owing = owes_more || !self.buffer.is_empty();
        self.due = is_owing.then(|| Instant::now() + self.service.limits.idle_time);
    }

    /// Says that all that came before is dealt with, so that small messages are free again.
    pub fn forgive(&mut self) {
        self.free_bytes = FREE_BYTES;
    }
}

/// The one message of a call that holds no events.
pub(super) async fn receive<M: Message + Default>(caller: &Caller, body: Body) -> Answer<M> {
    Inbound::small(caller, body).first().await
}

pub(super) fn response(body: Body) -> Response {
    crate::api::reply(MEDIA_TYPE, body)
}

fn trailers(outcome: Answer<()>) -> Frame<Bytes> {
    Frame::trailers(outcome.map_or_else(Status::into_trailers, |()| {
        let mut trailers = HeaderMap::with_capacity(1);
        trailers.insert("grpc-status", HeaderValue::from_static("0"));
        trailers
    }))
}

/// Answers with one message.
pub(super) fn reply(message: &impl Message) -> Answer<Response> {
    let mut bytes = Vec::new();
    frame(message, &mut bytes);
    let frames = [Frame::data(bytes.into()), trailers(Ok(()))].map(Ok::<_, !>);
    Ok(response(Body::new(StreamBody::new(stream::iter(frames)))))
}

/// The messages of an answer on their way out, at the pace at which the client takes them.
pub(super) struct Outbound {
    caller: Caller,
    pieces: mpsc::Sender<Frame<Bytes>>,
    buffer: Vec<u8>,
}

impl Outbound {
    pub async fn push(&mut self, message: &impl Message) -> Answer<()> {
        frame(message, &mut self.buffer);
        if self.buffer.len() >= PIECE_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Answer<()> {
        if !self.buffer.is_empty() {
            let piece = self.caller.service.piece(mem::take(&mut self.buffer))?;
            let gone = |_| Status::new(Code::Cancelled, "the client has gone");
            let place = self.pieces.reserve().await.map_err(gone)?;
            self.caller.confirm().await?;
            place.send(Frame::data(piece));
        }
        Ok(())
    }
}

/// Answers with what `work` sends, which ends if the client goes. It counts as a subscription.
pub(super) fn reply_with<F: Future<Output = Answer<()>> + Send + 'static>(
    caller: &Caller,
    work: impl FnOnce(Outbound) -> F,
) -> Answer<Response> {
    let place = caller.service.subscriptions.take(1)?;
    let (pieces, mut taken) = mpsc::channel(1);
    let work =
        work(Outbound { caller: caller.clone(), pieces: pieces.clone(), buffer: Vec::new() });
    tokio::spawn(async move {
        let _place = place;
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = pieces.closed() => return,
        };
        _ = pieces.send(trailers(outcome)).await;
    });
    let frames =
        stream::poll_fn(move |context| taken.poll_recv(context).map(|frame| frame.map(Ok::<_, !>)));
    let mut response = response(Body::new(StreamBody::new(frames)));
    response.extensions_mut().insert(Unhurried);
    Ok(response)
}
