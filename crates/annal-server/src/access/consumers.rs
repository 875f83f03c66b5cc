//! Consumers as one caller may see and operate them: those that read nothing beyond its reach.

use annal::{ConsumerStatus, Error, Problem};

use super::{Caller, Need, Right};
use crate::Outcome;

impl Caller {
    /// The consumers that it may see.
    pub async fn consumers(&self) -> Outcome<Vec<ConsumerStatus>> {
        self.require(Need::Right(Right::Read))?;
        let mut all = self.service.store.consumers().list().await?;
        all.retain(|consumer| self.grant().covers(&consumer.query));
        Ok(all)
    }

    /// One of them.
    pub async fn consumer(&self, name: &str) -> Outcome<ConsumerStatus> {
        self.require(Need::Right(Right::Read))?;
        let status = self.service.store.consumers().status(name).await?;
        self.grant().check_covers(&status.query).map(|()| status)
    }

    /// Refuses it unless it may give orders to the consumer `name`, or make one of that name.
    pub(crate) async fn check_operates(&self, name: &str) -> Outcome<()> {
        self.require(Need::Right(Right::Admin))?;
        match self.service.store.consumers().status(name).await {
            Err(Error::Invalid { problem: Problem::NotFound, .. }) => Ok(()),
            status => self.grant().check_covers(&status?.query),
        }
    }
}
