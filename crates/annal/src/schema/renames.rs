//! Keeping an old build's reactor from passing over a type that a new build has renamed.
//!
//! A reactor's progress is shared by all builds. One that reads by type would never see the new
//! name, so the new build leaves word of it. The old one then reads that type too, and stops at it.

use std::collections::BTreeSet;

use annal_core::{Conflict, Durability, Error, Query, Result};
use serde::{Deserialize, Serialize};

use crate::{
    Store,
    consumer::cells::{self, Record},
};

/// Each former name, with a name that its events have today. It only ever grows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Renames(pub(super) BTreeSet<(String, String)>);

impl Record for Renames {
    const TABLE: &str = "renames";
    const DURABILITY: Durability = Durability::Durable;
}

impl Renames {
    /// Adds these to what is known of a reactor.
    pub async fn record(&self, store: &Store, reactor: &str) -> Result<()> {
        let key = cells::key::<Self>(reactor, "");
        loop {
            let kept = cells::get::<Self>(store, &key).await?;
            let guard = cells::unchanged(kept.as_ref());
            let known = kept.map(|kept| kept.value).unwrap_or_default();
            if self.0.is_subset(&known.0) {
                return Ok(());
            }
            match cells::put(store, &key, &Self(&known.0 | &self.0), guard).await {
                Err(Error::Conflict(Conflict::Cell { .. })) => {}
                answer => return answer.map(drop),
            }
        }
    }

    /// `query`, with the names that any build of the reactor has given to its types.
    pub async fn follow(store: &Store, reactor: &str, query: &Query) -> Result<Query> {
        let mut query = query.clone();
        if query.items.iter().any(|item| !item.types.is_empty())
            && let Some(kept) = cells::get::<Self>(store, &cells::key::<Self>(reactor, "")).await?
        {
            for item in &mut query.items {
                let is_missed = |types: &[String], (former, current): &(String, String)| {
                    types.contains(former) && !types.contains(current)
                };
                while let Some((_, name)) =
                    kept.value.0.iter().find(|it| is_missed(&item.types, it))
                {
                    item.types.push(name.clone());
                }
            }
        }
        Ok(query)
    }

    /// A conflict if `query` has come to lack a name. A build records its names before it writes
    /// under them, so a page that was read before this passes has missed nothing.
    pub async fn confirm(store: &Store, reactor: &str, query: &Query) -> Result<()> {
        match Self::follow(store, reactor, query).await? == *query {
            true => Ok(()),
            false => Err(Conflict::Cell { key: cells::key::<Self>(reactor, "") }.into()),
        }
    }
}
