//! Annal as a contender: default settings, the public API, and tokio tasks.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use annal::{Append, NewEvent, Query, Store};
use anyhow::Result;
use bench_contract::{Contender, Depth, Digest, Event, Script, disk_bytes};
use tokio::runtime::Handle;

pub struct Annal {
    pub store: Store,
    /// Whether each append carries an idempotency key.
    pub keyed: bool,
    folder: PathBuf,
    runtime: Handle,
}

impl Annal {
    pub fn open(folder: &Path, runtime: &Handle) -> Result<Self> {
        let store = runtime.block_on(Store::open(folder))?;
        Ok(Self { store, keyed: false, folder: folder.into(), runtime: runtime.clone() })
    }

    pub fn close(&self) -> Result<()> {
        Ok(self.runtime.block_on(self.store.close())?)
    }

    /// Runs a task for each of `inputs` at once, and waits for them all.
    pub fn tasks<I, F>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        task: impl Fn(Store, I) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let spawn = |input| self.runtime.spawn(task(self.store.clone(), input));
        let running: Vec<_> = inputs.into_iter().map(spawn).collect();
        running.into_iter().try_for_each(|task| self.runtime.block_on(task)?)
    }

    fn task<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.block_on(self.runtime.spawn(task))?
    }
}

pub fn request_of(events: &[Event], keyed: bool) -> Append {
    let mut append = Append::new(events.iter().map(|event| {
        NewEvent::new(&event.stream, event.event_type, event.data.as_str()).tag(&event.tag)
    }));
    for event in events {
        if let Some(version) = event.expected {
            append = append.expect(&event.stream, version);
        }
    }
    match events.first() {
        Some(first) if keyed => append.key(format!("{:024x}", first.id)),
        _ => append,
    }
}

async fn digest_of(store: &Store, query: Query, depth: Depth) -> Result<Digest> {
    let mut digest = Digest::new(depth);
    let mut reader = store.read(query);
    while let Some(batch) = reader.next().await? {
        batch.iter().for_each(|event| digest.add(event.data()));
    }
    Ok(digest)
}

impl Contender for Annal {
    fn name(&self) -> &'static str {
        "annal"
    }

    fn load(&mut self, appends: &Script) -> Result<()> {
        for events in appends {
            self.runtime.block_on(self.store.append(request_of(events, self.keyed)))?;
        }
        Ok(())
    }

    fn finish_load(&mut self) -> Result<u64> {
        self.close()?;
        let size_bytes = disk_bytes(&self.folder)?;
        self.store = self.runtime.block_on(Store::open(&self.folder))?;
        Ok(size_bytes)
    }

    fn append(&mut self, writers: &Arc<[Script]>) -> Result<()> {
        self.tasks(0..writers.len(), |store, writer| {
            let (writers, keyed) = (writers.clone(), self.keyed);
            async move {
                for events in writers.get(writer).map(Vec::as_slice).unwrap_or_default() {
                    store.append(request_of(events, keyed)).await?;
                }
                Ok(())
            }
        })
    }

    fn read(&mut self, streams: &Arc<[String]>, depth: Depth) -> Result<Vec<Digest>> {
        let (store, streams) = (self.store.clone(), streams.clone());
        self.task(async move {
            let mut digests = Vec::with_capacity(streams.len());
            for stream in streams.iter() {
                digests.push(digest_of(&store, Query::stream(stream).into(), depth).await?);
            }
            Ok(digests)
        })
    }

    fn scan(&mut self, depth: Depth) -> Result<Digest> {
        let store = self.store.clone();
        self.task(async move { digest_of(&store, Query::all(), depth).await })
    }
}
