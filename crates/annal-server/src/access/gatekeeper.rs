//! Finding the token that a request holds.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use annal::{Error, Result, Store};
use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::RwLock;

use super::{
    Token, Tokens,
    tokens::{FRESH, hash},
};
use crate::{Outcome, Rejection, service::store_is_down};

/// How long a request waits for the tokens to be read.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a request offers as proof of who sends it.
#[derive(Clone)]
pub(crate) struct Credentials {
    /// The token's name, if it is given.
    name: Option<Arc<str>>,
    hash: blake3::Hash,
}

impl Credentials {
    /// From `Bearer SECRET`, or from `Basic` with the token's name, or none, as the user.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Self { name: None, hash: hash(value.trim()) });
        }
        scheme.eq_ignore_ascii_case("basic").then_some(())?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        let (name, secret) = pair.split_once(':')?;
        Some(Self { name: (!name.is_empty()).then(|| name.into()), hash: hash(secret) })
    }
}

/// The tokens as they were last read.
struct Reading {
    /// By their secrets' hashes. `None` while the store has never had a token.
    tokens: Option<HashMap<blake3::Hash, Arc<Token>>>,
    begun_at: Instant,
}

pub(crate) struct Gatekeeper {
    tokens: Tokens,
    latest: RwLock<Reading>,
    turn_to_read: tokio::sync::Mutex<()>,
}

impl Gatekeeper {
    pub async fn new(store: &Store) -> Result<Self> {
        let tokens = Tokens::of(store);
        let latest = RwLock::new(read(&tokens).await?);
        Ok(Self { tokens, latest, turn_to_read: tokio::sync::Mutex::default() })
    }

    /// Whether the store had never had a token when it was last looked at.
    pub fn is_open(&self) -> bool {
        self.latest.read().tokens.is_none()
    }

    /// The token that `credentials` prove, or `None` where none is needed.
    pub async fn identify(&self, credentials: Option<&Credentials>) -> Outcome<Option<Arc<Token>>> {
        self.refresh().await?;
        let latest = self.latest.read();
        let Some(tokens) = &latest.tokens else { return Ok(None) };
        let refused = |cause: &str| Rejection::Unauthenticated(cause.to_owned());
        let Credentials { name, hash } = credentials.ok_or_else(|| {
            refused("this server needs a token, sent as `Authorization: Bearer TOKEN`")
        })?;
        let token =
            tokens.get(hash).filter(|token| name.as_deref().is_none_or(|name| name == token.name));
        token.cloned().map(Some).ok_or_else(|| refused("the token is unknown or was revoked"))
    }

    /// Reads the tokens again, unless that was just done.
    pub async fn refresh(&self) -> Result<()> {
        let asked_at = Instant::now();
        let is_fresh = || asked_at.saturating_duration_since(self.latest.read().begun_at) < FRESH;
        if is_fresh() {
            return Ok(());
        }
        let read_again = async {
            let _turn = self.turn_to_read.lock().await;
            if !is_fresh() {
                let mut reading = read(&self.tokens).await?;
                if !self.is_open() {
                    // Losing the cell must not open a server that may be listening to the world.
                    reading.tokens.get_or_insert_default();
                }
                *self.latest.write() = reading;
            }
            Ok::<_, Error>(())
        };
        let outcome = tokio::time::timeout(PATIENCE, read_again).await;
        outcome.map_err(store_is_down)?.map_err(store_is_down)
    }
}

async fn read(tokens: &Tokens) -> Result<Reading> {
    let begun_at = Instant::now();
    let Some((entries, _)) = tokens.load().await? else {
        return Ok(Reading { tokens: None, begun_at });
    };
    let by_hash = entries
        .into_iter()
        .map(|entry| Ok((entry.hash.parse().map_err(Error::corrupt)?, Arc::new(entry.token))));
    Ok(Reading { tokens: Some(by_hash.collect::<Result<_>>()?), begun_at })
}
