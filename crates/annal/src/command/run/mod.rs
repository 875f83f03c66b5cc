//! Getting a command decided and stored.

mod gates;
mod job;
mod lane;
mod runner;

use annal_core::Error;
use tokio::sync::oneshot;

pub(crate) use self::gates::Gates;
use self::{job::Job, runner::Runner};
pub(super) use self::{
    job::{Answer, Decision, Draft, Order},
    lane::Lane,
};
use super::Boundary;
use crate::Store;

pub(super) async fn submit<B: Boundary>(store: &Store, boundary: &B, order: Order<B>) -> Answer<B> {
    let (reply, answer) = oneshot::channel();
    let job = Job { order, reply, conflicts: 0 };
    let answer = if let Some(lane) = boundary.lane() {
        lane.submit(store, boundary, job, answer).await
    } else {
        // It holds gates, so it must go on whatever its caller does.
        let (store, boundary) = (store.clone(), boundary.clone());
        spawn(async move {
            let mut runner = Runner::new(&store, &boundary, job);
            while !runner.jobs.is_empty() {
                runner.round().await;
            }
        });
        answer.await
    };
    let abandoned = "the command's task ended early: its Tokio runtime is gone, or it panicked";
    answer.unwrap_or_else(|_| Answer::Failed(Error::outcome_unknown(abandoned)))
}

/// With no runtime the work is dropped, which fails its commands.
fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
