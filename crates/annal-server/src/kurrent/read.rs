//! Read: a stream or `$all`, in either direction.

use std::sync::Arc;

use annal::{Batch, Event, Query};
use axum::{body::Body, response::Response};

use super::{
    Answer, Status,
    beginnings::Beginnings,
    filter::{Filter, Wanted},
    grpc::{self, Outbound},
    render::Renderer,
    source::{Landmark, Source},
    state::{METADATA, Rules, View},
    status::Code,
    subscribe,
    values::{self, END},
    wire::{self, ReadReply},
};
use crate::{Caller, Feed, Need, Outcome, Right, Route, Span};

const BACKWARDS: i32 = 1;
/// How many events a filter's window is, unless the client says.
const WINDOW_EVENTS: u32 = 32;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::post("/event_store.client.streams.Streams/Read", Need::Right(Right::Read), handle)]
}

/// Where a client asks to begin: a revision or position, with [`END`] for the end, or the start.
pub(super) type Origin = Option<u64>;

pub(super) fn in_stream(options: wire::InStream) -> Answer<(Source, Origin)> {
    let origin = options.end.map(|_| END).or(options.revision.map(|revision| revision.min(END)));
    Ok((Source::named(&values::name_of(options.stream)?), origin))
}

pub(super) fn in_all(options: &wire::InAll) -> Origin {
    options.end.map(|_| END).or(options.position.map(|position| position.commit.min(END)))
}

/// Waiting for the log to reach such a position would pass over the events before it in silence.
pub(super) fn past_the_end(position: u64, head: u64) -> Status {
    let message = format!(
        "Unexpected FilteredReadAllResult: InvalidPosition. Position {position} is past the \
         log's end at {head}, and so comes from another store"
    );
    Status::new(Code::Unknown, message)
}

async fn handle(caller: Caller, body: Body) -> Answer<Response> {
    let request: wire::ReadRequest = grpc::receive(&caller, body).await?;
    let options = request.options.ok_or_else(|| Status::missing("options"))?;
    let (source, origin) = match (options.stream, options.all) {
        (Some(_), _) if options.filter.is_some() => {
            return Err(Status::invalid("filter", "applies only to $all"));
        }
        (Some(stream), _) => in_stream(stream)?,
        (None, Some(all)) => (Source::All, in_all(&all)),
        (None, None) => return Err(Status::missing("stream")),
    };
    source.query(&caller)?;
    let ids = options.id_form.ok_or_else(|| Status::missing("uuid_option"))?;
    let checkpoint_events = options.filter.as_ref().map(|filter| {
        let window = filter.window.filter(|it| *it > 0).unwrap_or(WINDOW_EVENTS);
        u64::from(window) * u64::from(filter.checkpoint_windows.max(1))
    });
    let filter = match options.filter {
        Some(filter) => Some(Wanted::of(filter)?.compile().await?),
        None => None,
    };
    let (view, is_soft_deleted) = view_of(&caller, &source).await?;
    let renderer = Renderer::new(caller.clone(), source, options.resolve_links, ids);
    let is_backwards = options.direction == BACKWARDS;
    let cursor = Cursor { renderer, filter, view, is_backwards, count: 0 };
    let Some(limit) = options.count else {
        if is_backwards || options.subscription.is_none() {
            return Err(Status::invalid("count", "is needed, unless this subscribes forwards"));
        }
        return subscribe::begin(cursor, origin, checkpoint_events).await;
    };
    if is_soft_deleted {
        return grpc::reply(&not_found(&cursor.renderer.source));
    }
    let tells_ends = options.control.is_some_and(|control| control.compatibility >= 1);
    grpc::reply_with(&caller, |outbound| read(cursor, origin, limit, tells_ends, outbound))
}

/// What readers see of a source, and whether it is soft-deleted.
pub(super) async fn view_of(caller: &Caller, source: &Source) -> Answer<(View, bool)> {
    let (Source::Stream(stream), store) = (source, &caller.service.store) else {
        return Ok((View::default(), false));
    };
    let owner = stream.strip_prefix(METADATA).filter(|owner| !owner.is_empty());
    let rules = Rules::load(store, owner.unwrap_or(stream)).await?;
    match owner {
        _ if rules.is_tombstoned => Err(Status::deleted(stream)),
        Some(_) => Ok((View::of_metadata(store, stream).await?, false)),
        None => Ok((rules.view(store, stream).await?, rules.is_soft_deleted)),
    }
}

fn not_found(source: &Source) -> ReadReply {
    let not_found = Some(wire::NotFound { stream: values::name(&source.name()) });
    ReadReply { not_found, ..ReadReply::default() }
}

/// Goes through a source's events, numbering them and picking those that the client gets.
pub(super) struct Cursor {
    pub renderer: Renderer,
    filter: Option<Arc<Filter>>,
    pub view: View,
    is_backwards: bool,
    /// How many of the source's events lie before the cursor in the log.
    pub count: u64,
}

impl Cursor {
    /// What the caller asks the store for.
    pub fn query(&self) -> Outcome<Query> {
        let Renderer { caller, source, .. } = &self.renderer;
        match self.filter.as_ref().and_then(|filter| filter.index.as_ref()) {
            // Unlike `$et-`, this numbers nothing, so a token may have its own categories' share.
            Some(Source::Type(name)) => {
                caller.narrow(Query::from(Query::types([name])).with_system())
            }
            index => index.unwrap_or(source).query(caller),
        }
    }

    /// The next piece of a feed that does not wait for new events.
    pub async fn fetch(&self, feed: &mut Feed) -> Answer<Option<Batch>> {
        if self.renderer.source == Source::Streams {
            Beginnings::guide(&self.renderer.caller, feed).await?;
        }
        Ok(feed.next().await?)
    }

    pub async fn prepare(&mut self, piece: &Batch) -> Answer<()> {
        // An embedded store's reads never wait, so a long search would keep its thread.
        tokio::task::coop::consume_budget().await;
        Ok(self.renderer.prepare(&Vec::from_iter(piece.iter())).await?)
    }

    /// Passes the next event, and sends it if the client is to get it.
    pub async fn pass(&mut self, event: Event<'_>, outbound: &mut Outbound) -> Answer<bool> {
        let source = &self.renderer.source;
        if !source.counts(event) {
            return Ok(false);
        }
        let revision = self.count.saturating_sub(self.is_backwards.into());
        self.count = if self.is_backwards { revision } else { revision + 1 };
        let is_shown = match source {
            Source::Stream(_) => self.view.shows(event),
            Source::All => self.filter.as_ref().is_none_or(|filter| filter.admits(event)),
            _ => revision >= self.view.hidden,
        };
        if !is_shown || !source.lists(event) {
            return Ok(false);
        }
        let event = Some(self.renderer.render(event, revision).await?);
        outbound.push(&ReadReply { event, ..ReadReply::default() }).await.map(|()| true)
    }

    /// Moves to `origin`, and gives what lies ahead.
    async fn span(&mut self, origin: Origin) -> Answer<Span> {
        let Renderer { caller, source, .. } = &self.renderer;
        let mut span = Span { backwards: self.is_backwards, ..Span::new(self.query()?) };
        if *source == Source::All {
            let position = origin.unwrap_or(0);
            if self.is_backwards {
                span.before = position;
            } else if position > 0 {
                let head = caller.head().await?.position;
                if position > head + 1 && position < END {
                    return Err(past_the_end(position, head));
                }
                span.after = (position - 1).min(head);
            }
            return Ok(span);
        }
        let revision = origin.unwrap_or(0);
        let passed = self.view.hidden.max(if self.is_backwards { 0 } else { revision });
        let first = source.seek(caller, passed).await?;
        (span.after, self.count) = (first.position, first.count);
        self.view.hidden = passed;
        // A stream's events know their own revisions, so its end need not be looked for.
        if self.is_backwards && (revision < END || source.is_links()) {
            let Landmark { position, count } = source.seek(caller, revision + 1).await?;
            (span.before, self.count) = (position + 1, count);
        }
        Ok(span)
    }
}

async fn read(
    mut cursor: Cursor,
    origin: Origin,
    limit: u64,
    tells_ends: bool,
    mut outbound: Outbound,
) -> Answer<()> {
    let (caller, source) = (cursor.renderer.caller.clone(), cursor.renderer.source.clone());
    let tells_ends = tells_ends && !matches!(source, Source::All | Source::Streams);
    if tells_ends && cursor.view.hidden > 0 {
        let first_revision = Some(cursor.view.hidden);
        outbound.push(&ReadReply { first_revision, ..ReadReply::default() }).await?;
    }
    let mut feed = caller.feed(cursor.span(origin).await?).await?;
    feed.expect(limit);
    let mut sent = 0;
    while sent < limit
        && let Some(piece) = cursor.fetch(&mut feed).await?
    {
        cursor.prepare(&piece).await?;
        for event in piece.iter() {
            if sent < limit && cursor.pass(event, &mut outbound).await? {
                sent += 1;
            }
        }
    }
    if source != Source::All && (sent == 0 || tells_ends) {
        match source.count(&caller).await?.checked_sub(1) {
            None => outbound.push(&not_found(&source)).await?,
            last_revision if tells_ends => {
                outbound.push(&ReadReply { last_revision, ..ReadReply::default() }).await?;
            }
            Some(_) => {}
        }
    }
    outbound.flush().await
}
