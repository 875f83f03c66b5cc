//! The store as one caller may use it. Every protocol goes through here.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use annal::{
    Append, Checkpoint, Error, Problem, Query, Reader, Receipt, Result, Store, TermCount, TermKind,
    TermList,
};
use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
};

use super::{Grant, Need, Right, Token, gatekeeper::Credentials};
use crate::{Outcome, Rejection, service::Service};

/// How soon a quiet subscription ends once its token is revoked.
const CONFIRM_INTERVAL: Duration = Duration::from_secs(1);

/// Whoever sent a request, and the store as far as their token reaches. Handlers take it as an
/// argument, and it is among the request's extensions.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) service: Arc<Service>,
    credentials: Option<Credentials>,
    /// `None` on a server whose store has never had a token.
    token: Option<Arc<Token>>,
}

impl Caller {
    pub(crate) async fn identify(service: &Arc<Service>, headers: &HeaderMap) -> Outcome<Self> {
        let credentials = Credentials::from_headers(headers);
        let token = service.gatekeeper.identify(credentials.as_ref()).await?;
        Ok(Self { service: service.clone(), credentials, token })
    }

    /// The name of its token, if the server needs one.
    pub fn name(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.name.as_str())
    }

    /// What it may do.
    pub fn grant(&self) -> &Grant {
        static EVERYTHING: LazyLock<Grant> = LazyLock::new(|| Grant::of([Right::Application]));
        self.token.as_ref().map_or(&EVERYTHING, |token| &token.grant)
    }

    /// Refuses it unless it meets `need`.
    pub fn require(&self, need: Need) -> Outcome<()> {
        self.grant().require(need)
    }

    /// The whole store, for what takes `right` with no limit to categories.
    pub fn store(&self, right: Right) -> Outcome<&Store> {
        self.require(Need::Unlimited(right)).map(|()| &self.service.store)
    }

    /// The log's last event.
    pub async fn head(&self) -> Outcome<Checkpoint> {
        Ok(self.service.store.head().await?)
    }

    /// The part of `query` that it may read.
    pub fn narrow(&self, query: impl Into<Query>) -> Outcome<Query> {
        self.require(Need::Right(Right::Read))?;
        self.grant().narrow(query.into())
    }

    /// Starts a read of what it may see of `query`.
    pub fn read(&self, query: impl Into<Query>) -> Outcome<Reader> {
        let reader = self.service.store.read(self.narrow(query)?);
        Ok(if self.grant().has(Right::Personal) { reader } else { reader.encrypted() })
    }

    /// Starts an SQL query over what it may see, within the server's time limit.
    pub fn sql(&self, query: impl Into<String>) -> Outcome<annal::sql::Sql> {
        self.require(Need::Right(Right::Read))?;
        let sql = self.service.store.sql(query).time_limit(self.service.limits.query_time);
        let grant = self.grant();
        let sql = if grant.has(Right::Personal) { sql } else { sql.encrypted() };
        Ok(if grant.is_limited() { sql.categories(&grant.categories) } else { sql })
    }

    /// Lists the names that it may see.
    pub async fn terms(&self, list: &TermList) -> Outcome<Vec<TermCount>> {
        self.require(Need::Right(Right::Read))?;
        let (store, grant) = (&self.service.store, self.grant());
        if !grant.is_limited() {
            return Ok(store.terms(list).await?);
        }
        if list.kind == TermKind::Type {
            return Err(grant.outside("the list of types, which counts over all categories"));
        }
        let mut terms = Vec::new();
        for category in &grant.categories {
            // The category's bare name, and then its other streams.
            for (start, limit) in [(category.clone(), 1), (format!("{category}-"), list.limit)] {
                let prefix =
                    if list.prefix.starts_with(&start) { list.prefix.clone() } else { start };
                terms.extend(store.terms(&TermList { prefix, limit, ..list.clone() }).await?);
            }
            terms.retain(|term| grant.reaches(&term.name) && term.name.starts_with(&list.prefix));
            terms.sort_by(|one, other| one.name.cmp(&other.name));
            terms.dedup();
            terms.truncate(list.limit);
        }
        Ok(terms)
    }

    /// Appends as [`Store::append`] does.
    pub async fn append(&self, append: Append) -> Outcome<Receipt> {
        self.require(Need::Right(Right::Append))?;
        self.grant().check_append(&append)?;
        let began = Instant::now();
        let answer = self.service.store.append(append).await;
        self.service.metrics.append_seconds.observe(began.elapsed().as_secs_f64());
        Ok(self.screen(answer)?)
    }

    /// Appends a chain as a backend does: with any bytes, and in Annal's own streams too. What
    /// else its events must be like is for each protocol to check.
    pub(crate) async fn append_chain(&self, chain: Vec<Append>) -> Outcome<Vec<Result<Receipt>>> {
        self.require(Need::Right(Right::Append))?;
        chain.iter().try_for_each(|append| self.grant().check_append(append))?;
        let began = Instant::now();
        let answers = self.service.store.backend().append_chain(chain).await;
        self.service.metrics.append_seconds.observe(began.elapsed().as_secs_f64());
        Ok(answers.into_iter().map(|answer| self.screen(answer)).collect())
    }

    /// Keys are store-wide, so an answer may be about an append that the caller does not reach.
    fn screen(&self, answer: Result<Receipt>) -> Result<Receipt> {
        let grant = self.grant();
        let reused =
            |field| Error::problem(Problem::Reused, field, "was already used for another request");
        match answer {
            Ok(receipt) if !receipt.duplicate => {
                self.service.metrics.appended_events.inc_by(receipt.count);
                Ok(receipt)
            }
            Ok(receipt) if !receipt.versions.iter().all(|(stream, _)| grant.reaches(stream)) => {
                Err(reused("key".to_owned()))
            }
            Err(Error::Invalid { problem: Problem::Reused, field, .. }) if grant.is_limited() => {
                Err(reused(field))
            }
            answer => answer,
        }
    }

    /// Refuses it if its token has been revoked since its request began.
    pub async fn confirm(&self) -> Outcome<()> {
        match self.service.gatekeeper.identify(self.credentials.as_ref()).await? == self.token {
            true => Ok(()),
            false => Err(Rejection::Unauthenticated("the store's tokens have changed".into())),
        }
    }

    /// Waits until whatever stays open for it must end, and says why: its token is revoked, or the
    /// server is stopping.
    pub async fn dismissed(&self) -> Rejection {
        loop {
            let stopping = self.service.stopping.cancelled();
            if tokio::time::timeout(CONFIRM_INTERVAL, stopping).await.is_ok() {
                return Rejection::Busy("the server is stopping".into());
            }
            if let Err(rejection) = self.confirm().await {
                return rejection;
            }
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Outcome<Self> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| Rejection::Forbidden("a public route has no caller".into()))
    }
}
