//! The group committer that stands in front of each peer.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result};
use bench_contract::{Contender, Depth, Digest, Script};
use tokio::{runtime::Handle, sync::oneshot};

use crate::Peer;

pub(crate) struct Committer<P> {
    pub peer: P,
    pub folder: PathBuf,
    pub runtime: Handle,
}

struct Request {
    writer: usize,
    append: usize,
    durable: oneshot::Sender<()>,
}

impl<P: Peer> Committer<P> {
    /// Starts a task for each writer, which has one request waiting at most.
    fn start_writers(&self, writers: &[Script]) -> mpsc::Receiver<Request> {
        let (sender, requests) = mpsc::channel();
        for (writer, appends) in writers.iter().map(Vec::len).enumerate() {
            let sender = sender.clone();
            self.runtime.spawn(async move {
                for append in 0..appends {
                    let (durable, answer) = oneshot::channel();
                    sender.send(Request { writer, append, durable }).ok()?;
                    answer.await.ok()?;
                }
                Some(())
            });
        }
        requests
    }

    fn commit_in_groups(&mut self, writers: &[Script]) -> Result<()> {
        let requests = self.start_writers(writers);
        while let Ok(first) = requests.recv() {
            // Writers that were just answered are on their way back: waiting for as long as they
            // keep arriving makes fuller groups, without a timer.
            let mut waiting = vec![first];
            let mut gathered = 0;
            while gathered < waiting.len() && waiting.len() < writers.len() {
                gathered = waiting.len();
                thread::yield_now();
                waiting.extend(requests.try_iter());
            }
            let group: Option<Vec<_>> = waiting
                .iter()
                .map(|request| Some(writers.get(request.writer)?.get(request.append)?.as_slice()))
                .collect();
            self.peer.commit(&group.context("a request names no append")?)?;
            for request in waiting {
                request.durable.send(()).ok().context("a writer has gone")?;
            }
        }
        Ok(())
    }
}

impl<P: Peer> Contender for Committer<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn load(&mut self, appends: &Script) -> Result<()> {
        self.peer.commit(&appends.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    fn finish_load(&mut self) -> Result<u64> {
        self.peer.finish_load(&self.folder)
    }

    fn append(&mut self, writers: &Arc<[Script]>) -> Result<()> {
        match writers.as_ref() {
            // Handing over to another thread would only slow a lone writer down.
            [lone] => lone.iter().try_for_each(|append| self.peer.commit(&[append])),
            many => self.commit_in_groups(many),
        }
    }

    fn read(&mut self, streams: &Arc<[String]>, depth: Depth) -> Result<Vec<Digest>> {
        let read = |stream: &String| {
            let mut digest = Digest::new(depth);
            self.peer.read(stream, &mut digest).map(|()| digest)
        };
        streams.iter().map(read).collect()
    }

    fn scan(&mut self, depth: Depth) -> Result<Digest> {
        let mut digest = Digest::new(depth);
        self.peer.scan(&mut digest).map(|()| digest)
    }
}
