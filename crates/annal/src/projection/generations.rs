//! Which generation of a projection to feed, when to build a new one, and when to switch.

use std::{sync::Arc, time::Duration};

use annal_core::{Error, Result, sink::Generation};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Projection, Projector,
    lane::{Lane, Role},
    leftovers,
};
use crate::{
    ConsumerKind, Failure,
    consumer::{Lease, Remedy, Session, TICK, Work},
    personal::Reach,
};

/// How often to look at a live generation that another process feeds.
const GLANCE: Duration = Duration::from_millis(20);

/// Which code a generation was folded by, and for which request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Edition {
    version: Option<u32>,
    /// A hash of the query with the version or, failing that, with the build.
    code: String,
    /// A hash of the query alone.
    query: String,
    rebuild: u64,
    /// The position of the last erasure that it was folded anew for.
    #[serde(default)]
    erasure: u64,
}

impl Edition {
    /// One that cannot be read is as foreign as any other.
    fn of(generation: &Generation) -> Self {
        serde_json::from_str(&generation.edition).unwrap_or_default()
    }

    fn to_text(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| Error::invalid("edition", cause))
    }
}

fn hash(description: &serde_json::Value) -> String {
    blake3::hash(description.to_string().as_bytes()).to_hex().chars().take(32).collect()
}

pub(super) struct Generations {
    projection: Projection,
    projector: Arc<dyn Projector>,
    code: String,
    query: String,
    reach: Arc<Reach>,
    /// The generation that was live when this process started, which it is there to replace.
    inherited: Option<u64>,
}

impl Generations {
    pub async fn new(
        projection: Projection,
        kind: ConsumerKind,
        projector: Arc<dyn Projector>,
    ) -> Result<Self> {
        let Projection { name, query, version, shape, .. } = &projection;
        let author = match version {
            Some(version) => format!("version {version}"),
            None => format!("build {}", crate::build::id()),
        };
        let shape = [shape.as_str(), projector.sink().shape()].concat();
        let code = hash(&json!([author, query.items, query.system, shape]));
        let inherited = projector.sink().live(name).await?.map(|live| live.id);
        let reach = Arc::new(Reach::new(kind, query));
        let query = hash(&json!([query.items, query.system]));
        Ok(Self { projection, projector, code, query, reach, inherited })
    }

    fn wanted(&self, session: &Session) -> Edition {
        let (version, code) = (self.projection.version, self.code.clone());
        Edition {
            version,
            code,
            query: self.query.clone(),
            rebuild: session.orders.value.rebuild,
            erasure: self.reach.refolded_for(),
        }
    }

    fn is_wanted(&self, session: &Session, live: &Generation) -> bool {
        let edition = Edition::of(live);
        edition == Edition { erasure: edition.erasure, ..self.wanted(session) }
            && self.outlasts_erasures(live)
            && !self.reach.has_tainted(self.projector.sink(), edition.erasure)
    }

    /// Whether `live` has been rid of all that was erased, or can be without a rebuild.
    fn outlasts_erasures(&self, live: &Generation) -> bool {
        let trace = || self.projector.traces()?.of(live.id, live.checkpoint);
        self.reach.refolded_for() <= live.checkpoint.position.max(Edition::of(live).erasure)
            || trace().is_some()
    }

    fn scope_of(&self, code: &str) -> String {
        leftovers::scope(self.projector.sink(), code)
    }

    /// Publishes how far the live generation is. One from another history is deleted instead.
    async fn look(&self, session: &Session) -> Result<Option<Generation>> {
        let sink = self.projector.sink();
        let mut live = sink.live(session.name()).await?;
        if let Some(Generation { id, checkpoint, .. }) = live
            && !session.store.log_holds(checkpoint).await?
        {
            tracing::warn!(
                consumer = session.name(),
                checkpoint.position,
                "history changed, so the rows are built again"
            );
            sink.discard(session.name(), id).await?;
            live = None;
        }
        self.reach.look(&session.store, None).await?;
        // A rebuild that is due or under way may hold erased data too, so purging waits for it.
        if let Some(live) = live.as_ref().filter(|live| self.is_wanted(session, live)) {
            let life = Edition::of(live).erasure..=live.checkpoint.position;
            self.reach.purge(sink, session.name(), life).await?;
        }
        let other = live.as_ref().filter(|live| Edition::of(live).query != self.query);
        session.publish(|progress| {
            progress.has_own_query = other.is_none();
            progress.has_former_query = other.is_some_and(|live| !self.is_newer(live));
            progress.report.position = live.as_ref().map_or(0, |live| live.checkpoint.position);
            progress.note_stored(progress.report.position);
            progress.is_current = live.as_ref().is_some_and(|live| self.is_wanted(session, live));
        });
        Ok(live)
    }

    fn is_newer(&self, live: &Generation) -> bool {
        match (Edition::of(live).version, self.projection.version) {
            (Some(theirs), Some(ours)) if theirs != ours => theirs > ours,
            _ => Some(live.id) != self.inherited,
        }
    }

    /// Whether `live` is the work of a newer build that still runs. Two builds in a rolling deploy
    /// would otherwise replace each other's rows for ever.
    async fn is_superseded_by(&self, session: &Session, live: &Generation) -> Result<bool> {
        let theirs = Edition::of(live);
        if theirs.code == self.code || !self.is_newer(live) {
            return Ok(false);
        }
        let leases = Lease::all(&session.store, session.name()).await?;
        Ok(leases.iter().any(|lease| lease.is_held && lease.scope == self.scope_of(&theirs.code)))
    }

    async fn lane<'a>(
        &'a self,
        session: &'a Session,
        edition: &Edition,
        role: Role,
    ) -> Result<Lane<'a>> {
        let (query, text) = (&self.projection.query, edition.to_text()?);
        if let Some(traces) = self.projector.traces().filter(|_| edition.erasure > 0) {
            traces.expect_erasures();
        }
        let mut lane = Lane::open(session, query, &*self.projector, &text, role).await?;
        lane.erasures = Some((&*self.reach, edition.erasure));
        lane.is_in_use = Some(self.projection.is_in_use);
        Ok(lane)
    }

    /// Builds the wanted generation beside `live` and switches to it, unless told to stop first.
    async fn rebuild(&self, session: &Session, live: Option<Generation>) -> Result<(), Failure> {
        let mut withheld = None;
        self.withhold_erased(session, live.as_ref(), &mut withheld).await?;
        let wanted = self.wanted(session);
        let mut next = self.lane(session, &wanted, Role::Rebuilding).await?;
        let is_ours = (live.as_ref()).is_some_and(|live| {
            Edition::of(live).code == wanted.code && self.outlasts_erasures(live)
        });
        let build = async {
            match next.catch_up(u64::MAX).await {
                // The rows in service are sound, and must not stop for a rebuild that cannot finish.
                Err(failure)
                    if is_ours && matches!(failure.remedy, Remedy::Stop | Remedy::TryAFewTimes) =>
                {
                    tracing::error!(consumer = session.name(), %failure, "the rebuild stopped");
                    session.publish(|progress| {
                        (progress.report.failure, progress.report.gave_up) = (Some(failure), true);
                    });
                    session.stopping().await;
                    Ok(())
                }
                outcome => outcome,
            }
        };
        tokio::select! {
            built = build => built?,
            Err(error) = self.keep_answering(session, live.filter(|_| is_ours), withheld) => {
                return Err(error.into());
            }
        }
        while !session.is_stopping() && !next.promote().await? && session.rest(GLANCE).await {
            next.catch_up(u64::MAX).await?;
        }
        Ok(())
    }

    /// Feeds the live generation if it is `ours`, and otherwise reports on whoever does.
    async fn keep_answering(
        &self,
        session: &Session,
        ours: Option<Generation>,
        mut withheld: Option<u64>,
    ) -> Result<()> {
        if let Some(live) = ours {
            let mut lane = self.lane(session, &Edition::of(&live), Role::Retiring).await?;
            if lane.generation() == live.id
                && let Err(failure) = lane.follow().await
            {
                // The rebuild is the cure, or else it will meet the same failure.
                let consumer = session.name();
                tracing::warn!(consumer, %failure, "the rows in service stand still until the switch");
            }
        }
        while session.rest(GLANCE).await {
            let live = self.look(session).await?;
            self.withhold_erased(session, live.as_ref(), &mut withheld).await?;
        }
        Ok(())
    }

    /// Queries wait while `live` holds erased data, but other programs must be kept from it.
    async fn withhold_erased(
        &self,
        session: &Session,
        live: Option<&Generation>,
        withheld: &mut Option<u64>,
    ) -> Result<()> {
        match live.filter(|live| *withheld != Some(live.id) && !self.outlasts_erasures(live)) {
            Some(live) => {
                self.projector.sink().withhold(session.name(), *withheld.insert(live.id)).await
            }
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Work for Generations {
    fn scope(&self) -> String {
        self.scope_of(&self.code)
    }

    fn reach(&self) -> Option<Arc<Reach>> {
        Some(self.reach.clone())
    }

    async fn observe(&self, session: &Session) -> Result<(), Failure> {
        self.look(session).await?;
        Ok(())
    }

    async fn run(&self, session: &Session) -> Result<(), Failure> {
        while !session.is_stopping() {
            let live = self.look(session).await?;
            match live {
                Some(live) if self.is_wanted(session, &live) => {
                    session.publish(|progress| progress.report.rebuilt_to = None);
                    let mut lane = self.lane(session, &Edition::of(&live), Role::Live).await?;
                    if lane.generation() == live.id {
                        lane.follow().await?;
                    }
                }
                Some(live) if self.is_superseded_by(session, &live).await? => {
                    session.publish(|progress| progress.report.rebuilt_to = None);
                    session.rest(TICK / 5).await;
                }
                live => self.rebuild(session, live).await?,
            }
        }
        Ok(())
    }
}
