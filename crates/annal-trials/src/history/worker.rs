//! One process of the application: several tellers, two followers, and the consumers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use annal::{Access, Consumer, Error, ProcessManager, QueryItem, SqliteSink, Start, Store, View};
use anyhow::{Result, anyhow};
use fastrand::Rng;
use tokio::{task::JoinSet, time::sleep};

use super::{
    Setup,
    bank::{self, Remittance, Subtotal},
    client::{Client, Grpc, Rest, Seen},
    journal::{Entry, Journal},
    notes,
    teller::Teller,
};
use crate::http::Http;

const TELLERS: u64 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Worker {
    setup: Setup,
    folder: PathBuf,
    location: String,
    seed: u64,
    /// Its place among the workers.
    slot: u64,
    /// How many workers were started before it.
    serial: u64,
}

/// What a worker's tasks share.
pub struct Office {
    pub journal: Journal,
    pub store: Store,
    pub client: Box<dyn Client>,
    pub view: Option<View<Subtotal>>,
    pub can_write: bool,
    pub seed: u64,
}

/// Only an outage may keep an application from starting.
async fn outlasting<T>(start: impl AsyncFn() -> annal::Result<T>) -> annal::Result<T> {
    loop {
        match start().await {
            Err(Error::Unavailable { .. }) => sleep(RETRY_DELAY).await,
            outcome => return outcome,
        }
    }
}

impl Worker {
    pub async fn run(self) -> Result<()> {
        // The input ends when the trial does, however that ends.
        std::thread::spawn(|| {
            _ = std::io::stdin().read_line(&mut String::new());
            std::process::exit(1);
        });
        bank::TRIPWIRE.get_or_init(|| self.folder.join("tripwire"));
        let (office, _process) = self.open().await?;
        let (office, name) = (Arc::new(office), format!("w{}", self.serial));
        let mut random = Rng::with_seed((self.seed << 20) + self.serial);

        let mut followers = JoinSet::new();
        let head = outlasting(async || office.store.head().await).await?.position;
        for (number, query) in
            [vec![QueryItem::default()], notes::query(&mut random)].into_iter().enumerate()
        {
            let after = head.saturating_sub(random.u64(..300));
            followers.spawn(follow(office.clone(), format!("{name}.f{number}"), query, after));
        }
        let mut tellers = JoinSet::new();
        for number in 0..TELLERS {
            let teller = Teller::new(office.clone(), format!("{name}.{number}"), random.fork());
            tellers.spawn(teller.work_until(self.folder.join("quiet")));
        }
        let work = async {
            while let Some(ended) = tellers.join_next().await {
                ended??;
            }
            office.journal.add(&Entry::Quiet(name))?;
            std::future::pending().await
        };
        tokio::select! {
            failure = work => failure,
            ended = followers.join_next() => Err(anyhow!("a follower ended: {ended:?}")),
        }
    }

    /// An embedded store has one writer. The others read beside it, and run the view.
    async fn open(&self) -> Result<(Office, Option<Consumer>)> {
        let can_write = self.setup != Setup::Embedded || self.slot == 0;
        let access = if can_write { Access::Write } else { Access::Read };
        let store = outlasting(async || Store::open_for(&self.location, access).await).await?;
        let process = outlasting(async || match can_write {
            true => {
                let process = ProcessManager::<Remittance>::new("remittances", Start::Beginning);
                process.start(&store, bank::act).await.map(Some)
            }
            false => Ok(None),
        });
        let process = process.await?;
        let view = outlasting(async || match self.setup {
            Setup::Embedded if can_write => Ok(None),
            Setup::Postgres => store.view().await.map(Some),
            _ => store
                .view_in(SqliteSink::open(self.folder.join("view.sqlite")).await?)
                .await
                .map(Some),
        });
        let view = view.await?.map(|view| view.timeout(Duration::from_millis(100)));
        let client: Box<dyn Client> = match self.setup {
            Setup::Http if self.slot > 0 => Box::new(Rest(Http::new(&self.location))),
            Setup::Grpc => Box::new(Grpc::new(&self.location)),
            _ => Box::new(store.clone()),
        };
        let journal = Journal::open(&self.folder)?;
        Ok((Office { journal, store, client, view, can_write, seed: self.seed }, process))
    }
}

async fn follow(
    office: Arc<Office>,
    name: String,
    query: Vec<QueryItem>,
    mut after: u64,
) -> Result<()> {
    office.journal.add(&Entry::Follows { follower: name.clone(), query: query.clone(), after })?;
    loop {
        let from = after;
        let mut deliver = |seen: Seen| {
            after = seen.position;
            let event = (seen.position, seen.data.request);
            office.journal.add(&Entry::Delivered { follower: name.clone(), event })
        };
        if let Err(error) = office.client.follow(&query, from, &mut deliver).await
            && error.downcast_ref().is_some_and(|error| !matches!(error, Error::Unavailable { .. }))
        {
            return Err(error);
        }
        sleep(RETRY_DELAY).await;
    }
}
