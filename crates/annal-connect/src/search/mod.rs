//! Keyed views in OpenSearch or Elasticsearch, where their rows can be searched.
//!
//! Each generation is an index. The alias `NAMESPACE.VIEW` names the rows of the live one.

mod client;
mod index;
mod journal;
mod query;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use annal::{
    Checkpoint, Mark, Result, Selection,
    sink::{Claim, Generation, RowSink, Rows, Sink},
};
use async_trait::async_trait;
use hyper::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::query::{Found, Hit};
use self::{
    client::Client,
    index::{FORMAT, Index, Revision, State, id_of},
};
use crate::sinks::{check_namespace, fenced};

const AUDIT_INTERVAL: Duration = Duration::from_secs(1);
const LOADED_AT_ONCE: usize = 5000;

/// Keyed views under one prefix of a cluster's indexes. Clones share its connections.
#[derive(Clone)]
pub struct SearchSink {
    client: Arc<Client>,
    namespace: String,
    /// The cluster's id, as it was at the last claim.
    cluster: Arc<Mutex<String>>,
    fields: Value,
    settings: Value,
    /// The text of both.
    shape: String,
}

impl SearchSink {
    /// Connects to an `http://` or `https://` URL. All its indexes begin with `namespace` and a
    /// dot, and each store needs a namespace of its own.
    pub async fn open(url: &str, namespace: &str) -> Result<Self> {
        check_namespace(namespace)?;
        let client = Arc::new(Client::new(url)?);
        Ok(Self {
            cluster: Arc::new(client.cluster().await?.into()),
            client,
            namespace: namespace.to_owned(),
            fields: Value::Null,
            settings: Value::Null,
            shape: String::new(),
        })
    }

    /// The sink with the fields of a row that can be searched, as a mapping's `properties`: for
    /// instance `{"title": {"type": "text"}}`. A change to them brings a rebuild.
    #[must_use]
    pub fn fields(self, fields: Value) -> Self {
        Self { shape: json!([fields, self.settings]).to_string(), fields, ..self }
    }

    /// The sink with settings for its indexes, such as `analysis` or `number_of_replicas`. A change
    /// to them brings a rebuild. The number of shards and the refresh interval are the sink's own.
    #[must_use]
    pub fn settings(self, settings: Value) -> Self {
        Self { shape: json!([self.fields, settings]).to_string(), settings, ..self }
    }

    fn template(&self) -> Value {
        let mut settings = self.settings.as_object().cloned().unwrap_or_default();
        // These have no `index.` before them, which makes them win over any other spelling.
        // Only within one shard does a search see the rows and their checkpoint at one instant.
        settings.insert("number_of_shards".to_owned(), 1.into());
        settings.insert("refresh_interval".to_owned(), "-1".into());
        // A template could otherwise let the server acknowledge a write before it is on disk.
        settings.insert("translog.durability".to_owned(), "request".into());
        let unindexed = json!({ "type": "object", "enabled": false });
        let row = match &self.fields {
            Value::Null => unindexed.clone(),
            fields => json!({ "dynamic": false, "properties": fields }),
        };
        let properties = json!({ "key": { "type": "keyword" }, "row": row, "annal": unindexed });
        json!({ "settings": settings, "mappings": { "dynamic": false, "properties": properties } })
    }

    fn alias(&self, projection: &str) -> String {
        format!("{}.{projection}", self.namespace)
    }

    /// Like [`Self::alias`], but it does not hide the sink's own documents.
    fn inner_alias(&self, projection: &str) -> String {
        format!("{}.live", self.alias(projection))
    }

    fn index_of(&self, projection: &str, generation: u64) -> Index<'_> {
        Index { client: &self.client, alias: format!("{}.{generation}", self.alias(projection)) }
    }

    /// The names of the projection's indexes, each with its generation's id.
    async fn indexes(&self, projection: &str) -> Result<Vec<(String, u64)>> {
        let prefix = self.alias(projection) + ".";
        let found: Option<BTreeMap<String, Value>> =
            self.client.send(Method::GET, &format!("/{prefix}*/_alias"), "").await?;
        let with_id = |name: String| {
            let id = name.strip_prefix(&prefix)?.trim_end_matches(".rows").parse().ok()?;
            Some((name, id))
        };
        Ok(found.unwrap_or_default().into_keys().filter_map(with_id).collect())
    }

    /// The generation's index and state, if the claim holds.
    async fn claimed(&self, claim: &Claim) -> Result<(Index<'_>, (State, Revision))> {
        let index = self.index_of(&claim.projection, claim.generation);
        let holds = |(state, _): &(State, Revision)| {
            (state.token, state.checkpoint) == (claim.token, claim.checkpoint)
                && state.journal.is_none()
        };
        let state = index.state().await?.filter(holds).ok_or_else(|| fenced(claim))?;
        Ok((index, state))
    }
}

#[async_trait]
impl Sink for SearchSink {
    fn identity(&self) -> String {
        format!("{}.{}", self.cluster.lock(), self.namespace)
    }

    fn shape(&self) -> &str {
        &self.shape
    }

    async fn live(&self, projection: &str) -> Result<Option<Generation>> {
        Ok(self.live_state(projection).await?.map(State::into_generation))
    }

    async fn claim(&self, projection: &str, edition: &str, token: u64) -> Result<Claim> {
        let cluster = self.client.cluster().await?;
        *self.cluster.lock() = cluster;
        let claim = |generation, checkpoint| Claim {
            projection: projection.to_owned(),
            generation,
            token,
            checkpoint,
        };
        // Two processes can make the same edition at once, and the one in service comes first.
        let live = self.live(projection).await?.map(|live| live.id);
        for id in live.into_iter().chain(self.indexes(projection).await?.into_iter().map(|it| it.1))
        {
            let index = self.index_of(projection, id);
            let found = index.state().await?.filter(|(state, _)| state.edition == edition);
            let Some((state, revision)) = found else { continue };
            let (claim, state) = (claim(id, state.committed()), State { token, ..state });
            let revision = index.swap(&state, revision).await?.ok_or_else(|| fenced(&claim))?;
            let holds = index.recover(state, revision).await?;
            return if holds { Ok(claim) } else { Err(fenced(&claim)) };
        }
        // A counter would begin again after a wipe.
        let (Mark(id), checkpoint, edition) =
            (Mark::random(), Checkpoint::START, edition.to_owned());
        let state =
            State { format: FORMAT, id, edition, token, checkpoint, rows: 0, journal: None };
        let (claim, index) = (claim(id, checkpoint), self.index_of(projection, id));
        let created = index.create(&self.template(), &state).await;
        if created.is_err() {
            // Each further attempt would leave one more.
            _ = index.delete().await;
        }
        created?.map(|_| claim.clone()).ok_or_else(|| fenced(&claim))
    }

    async fn promote(&self, claim: &Claim) -> Result<bool> {
        let (index, _) = self.claimed(claim).await?;
        let projection = &claim.projection;
        if let Some(live) = self.live(projection).await?.filter(|live| live.id != claim.generation)
        {
            let old = self.index_of(projection, live.id);
            if let Some((state, revision)) = old.state().await? {
                // Its writer is fenced first, or it could get further before the switch.
                let is_ahead = state.committed().position > claim.checkpoint.position;
                let closed = State { token: Mark::random().0, ..state };
                if is_ahead || old.swap(&closed, revision).await?.is_none() {
                    return Ok(false);
                }
            }
        }
        let (name, only_rows) = (index.name(), json!({ "exists": { "field": "key" } }));
        let mut actions = vec![
            json!({ "add": { "index": name, "alias": self.inner_alias(projection) } }),
            json!({ "add": {
                "index": name, "alias": self.alias(projection),
                "filter": only_rows, "is_write_index": false,
            } }),
        ];
        // Deleting an index deletes its files, with all that its segments and log still held.
        let others = self.indexes(projection).await?.into_iter().filter(|it| it.0 != name);
        actions.extend(others.map(|(other, _)| json!({ "remove_index": { "index": other } })));
        let switched: Option<Value> =
            self.client.send(Method::POST, "/_aliases", json!({ "actions": actions })).await?;
        switched.map(|_| true).ok_or_else(|| fenced(claim))
    }

    async fn discard(&self, projection: &str, generation: u64) -> Result<()> {
        self.index_of(projection, generation).delete().await
    }

    async fn audit(&self, claim: &Claim) -> Result<Option<Duration>> {
        let index = self.index_of(&claim.projection, claim.generation);
        let (state, rows) = index.count().await?.ok_or_else(|| fenced(claim))?;
        if state.journal.is_none() && state.rows != rows {
            index.delete().await?;
        }
        let live = self.live(&claim.projection).await?;
        match live.map(|live| (live.id, live.checkpoint))
            == Some((claim.generation, claim.checkpoint))
        {
            true => Ok(Some(AUDIT_INTERVAL)),
            false => Err(fenced(claim)),
        }
    }

    /// With no alias, other programs get an error. An empty answer would pass for the truth.
    async fn withhold(&self, projection: &str, generation: u64) -> Result<()> {
        let index = self.index_of(projection, generation).name();
        let path = format!("/{index}/_alias/{}", self.alias(projection));
        self.client.send::<Value>(Method::DELETE, &path, "").await.map(drop)
    }

    /// A replaced document stays in its segment, and soft deletes can keep it through a merge.
    fn keeps_replaced_rows(&self) -> bool {
        true
    }
}

#[async_trait]
impl RowSink for SearchSink {
    async fn index(&self, _: &Claim, _: &[&str]) -> Result<()> {
        Ok(())
    }

    async fn load(&self, claim: &Claim, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        let (index, mut rows) = (self.index_of(&claim.projection, claim.generation), Vec::new());
        for keys in keys.chunks(LOADED_AT_ONCE) {
            let ids: Vec<_> = keys.iter().map(|key| id_of(key)).collect();
            let documents = index.get(&ids).await?.into_iter();
            rows.extend(documents.map(|document| Some(document.source.into_row()?.1)));
        }
        // If the claim holds now, nobody has written since it was made.
        self.claimed(claim).await?;
        if rows.len() == keys.len() { Ok(rows) } else { Err(fenced(claim)) }
    }

    async fn commit(
        &self,
        claim: &Claim,
        rows: Vec<(String, Option<String>)>,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let (index, state) = self.claimed(claim).await?;
        if index.commit(state, rows, checkpoint).await? { Ok(()) } else { Err(fenced(claim)) }
    }

    async fn select(&self, projection: &str, selection: &Selection) -> Result<Option<Rows>> {
        selection.check()?;
        self.list(projection, selection).await
    }
}
