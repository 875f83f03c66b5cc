//! Noticing an HTTP/2 stream that its client has stopped taking. The socket does not show it,
//! since pings and other streams go on.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame};
use parking_lot::Mutex;

use crate::service::holding;

/// Small enough that a slow client takes a few in each period.
const PIECE_BYTES: usize = 64 << 10;

/// The pieces of a connection's answers that wait to be sent. Each holds a clone of the ticket of
/// the period in which it was handed over.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    ticket: Arc<Mutex<Arc<()>>>,
}

impl Backlog {
    pub fn watch(self, body: Body) -> Body {
        Body::new(Pieces { body, rest: Bytes::new(), backlog: self })
    }

    /// Ends once a piece has waited for a whole `period`.
    pub async fn stalled(&self, period: Duration) {
        let mut earlier = Weak::new();
        loop {
            tokio::time::sleep(period).await;
            if earlier.strong_count() > 0 {
                return;
            }
            earlier = Arc::downgrade(&mem::take(&mut *self.ticket.lock()));
        }
    }
}

struct Pieces {
    body: Body,
    rest: Bytes,
    backlog: Backlog,
}

impl HttpBody for Pieces {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, rest, backlog } = &mut *self;
        if rest.is_empty() {
            match ready!(Pin::new(body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => *rest = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
        }
        let piece = rest.split_to(rest.len().min(PIECE_BYTES));
        let ticket = Arc::clone(&*backlog.ticket.lock());
        Poll::Ready(Some(Ok(Frame::data(holding(piece, ticket)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }
}
