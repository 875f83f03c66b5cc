//! Events on their way: read ahead, prepared on other threads, and handed over in order.

use std::sync::Arc;

use annal_core::{Batch, Checkpoint, Error, Result};
use futures_util::StreamExt;
use tokio::{sync::mpsc, task::JoinHandle};

use super::source::Pages;

const BATCHES_AHEAD: usize = 3;

/// Who is told how far a transfer has come.
#[derive(Clone, Default)]
pub(super) struct Progress {
    report: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
    end: u64,
}

impl Progress {
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), end: 0 }
    }

    pub fn towards(&self, end: Checkpoint) -> Self {
        Self { end: end.position, ..self.clone() }
    }

    pub fn reached(&self, position: u64) {
        self.report.iter().for_each(|report| report(position, self.end));
    }
}

pub(super) struct Conveyor<T> {
    /// Each batch's last position, and what is made of it.
    batches: mpsc::Receiver<JoinHandle<Result<(u64, T)>>>,
    reader: JoinHandle<()>,
    progress: Progress,
    handed_over: Option<u64>,
}

impl<T: Send + 'static> Conveyor<T> {
    pub fn start(
        mut events: Pages<Batch>,
        prepare: impl Fn(Batch) -> Result<T> + Send + Sync + 'static,
        progress: Progress,
    ) -> Self {
        let ((sender, batches), prepare) = (mpsc::channel(BATCHES_AHEAD), Arc::new(prepare));
        let reader = tokio::spawn(async move {
            while let Ok(room) = sender.reserve().await
                && let Some(batch) = events.next().await
            {
                let prepare = prepare.clone();
                room.send(tokio::task::spawn_blocking(move || {
                    let batch = batch?;
                    Ok((batch.last().map_or(0, |last| last.position()), prepare(batch)?))
                }));
            }
        });
        Self { batches, reader, progress, handed_over: None }
    }

    /// Asking for the next batch counts the one before as done.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.handed_over.into_iter().for_each(|position| self.progress.reached(position));
        let Some(preparing) = self.batches.recv().await else {
            // A reader that died must not pass for the end of the log.
            (&mut self.reader).await.map_err(Error::unavailable)?;
            self.progress.reached(self.progress.end);
            return Ok(None);
        };
        let (position, prepared) = preparing.await.map_err(Error::unavailable)??;
        self.handed_over = Some(position);
        Ok(Some(prepared))
    }
}

impl<T> Drop for Conveyor<T> {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
