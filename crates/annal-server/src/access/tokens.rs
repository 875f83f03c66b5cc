//! A store's tokens, kept in one durable cell.

use std::time::Duration;

use annal::{Conflict, Error, Problem, Result, Store, Timestamp, limits};
use annal_core::CellGuard;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::{kurrent::check_token, versioned};

/// It stays when its last token is revoked, so that revoking never opens a server.
pub(crate) const CELL: &str = "credentials/tokens";
/// No server acts on an older reading of the cell. A change waits this long, and so is in force
/// everywhere when it returns.
pub(super) const FRESH: Duration = Duration::from_millis(200);
const TOKENS: usize = 1000;
const NAME_BYTES: usize = 64;

/// A token, less its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    /// Its name, which logs show.
    pub name: String,
    /// What it may do.
    #[serde(flatten)]
    pub grant: Grant,
    /// When it was made.
    pub created_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub token: Token,
    pub hash: String,
}

/// A secret is 256 random bits, so a slow hash would add nothing.
pub(super) fn hash(secret: &str) -> blake3::Hash {
    blake3::hash(secret.as_bytes())
}

/// Makes, lists and revokes a store's tokens, also while it is served.
#[derive(Clone)]
pub struct Tokens(Store);

impl Tokens {
    /// The tokens of `store`. A server gives none away, so it cannot be a remote store.
    pub fn of(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Makes a token, and gives its secret. Only the secret's hash is kept.
    pub async fn create(&self, name: &str, grant: Grant) -> Result<String> {
        limits::check("name", name.len(), NAME_BYTES, "bytes")?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err(Error::invalid("name", "must be letters, digits, '-', '_' and '.'"));
        }
        grant.check()?;
        check_token(&self.0, name, &grant).await?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(Error::unavailable)?;
        let secret = format!("annal_{}", BASE64_URL_SAFE_NO_PAD.encode(random));
        let created_at = self.0.backend().cells().now().await?;
        let token = Token { name: name.to_owned(), grant, created_at };
        let add = |entries: &mut Vec<Entry>| {
            if entries.iter().any(|entry| entry.token.name == name) {
                let message = format!("there is already a token called {name:?}");
                return Err(Error::problem(Problem::Reused, "name", message));
            }
            entries.push(Entry { token: token.clone(), hash: hash(&secret).to_string() });
            limits::check("tokens", entries.len(), TOKENS, "tokens")
        };
        self.change(add).await?;
        // An `$acl` may have been set meanwhile. Nobody has the secret yet, so that did no harm.
        if let Err(refusal) = check_token(&self.0, name, &token.grant).await {
            return self.revoke(name).await.and(Err(refusal));
        }
        Ok(secret)
    }

    /// The tokens, oldest first.
    pub async fn list(&self) -> Result<Vec<Token>> {
        let entries = self.load().await?.into_iter().flat_map(|(entries, _)| entries);
        Ok(entries.map(|entry| entry.token).collect())
    }

    /// Deletes a token. Once this returns, no server accepts it or sends it another event.
    pub async fn revoke(&self, name: &str) -> Result<()> {
        let remove = |entries: &mut Vec<Entry>| {
            let index = entries.iter().position(|entry| entry.token.name == name);
            index.map(|index| drop(entries.remove(index))).ok_or_else(|| {
                Error::problem(Problem::NotFound, "name", format!("no token is called {name:?}"))
            })
        };
        self.change(remove).await
    }

    /// The entries with the cell's revision, or `None` if no token was ever made.
    pub(super) async fn load(&self) -> Result<Option<(Vec<Entry>, u64)>> {
        versioned::get(&self.0, CELL).await
    }

    async fn change(&self, change: impl Fn(&mut Vec<Entry>) -> Result<()>) -> Result<()> {
        loop {
            let (mut tokens, guard) = match self.load().await? {
                Some((entries, revision)) => (entries, CellGuard::Revision(revision)),
                None => (Vec::new(), CellGuard::Absent),
            };
            change(&mut tokens)?;
            match versioned::set(&self.0, CELL, &tokens, guard).await {
                // Another change came first.
                Err(Error::Conflict(Conflict::Cell { .. })) => continue,
                written => written?,
            }
            tokio::time::sleep(FRESH).await;
            return Ok(());
        }
    }
}
