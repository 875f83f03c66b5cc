//! Keeping history from setting off mail, payments and other side effects.

use annal_core::{Error, NewEvent, Query, Result, StoredEvent};

use super::Options;
use crate::{
    Store,
    consumer::{Registration, cells},
};

/// The registered consumers with side effects, running or not, that an import must not reach.
pub(super) struct Reactors(Vec<(Query, Registration)>);

impl Reactors {
    pub async fn of(store: &Store, options: &Options) -> Result<Self> {
        let all = cells::list::<Registration>(store, &cells::table::<Registration>()).await?;
        let guarded = (all.into_iter().map(|kept| kept.value))
            .filter(|consumer| consumer.kind.has_side_effects() && !options.trigger_reactors);
        Ok(Self(guarded.map(|consumer| (consumer.query(), consumer)).collect()))
    }

    pub fn are_none(&self) -> bool {
        self.0.is_empty()
    }

    pub fn refuse(&self, events: &[StoredEvent]) -> Result<()> {
        for (query, reactor) in &self.0 {
            if let Some(event) = events.iter().find(|event| query.matches(&event.given)) {
                let NewEvent { stream, event_type, .. } = &event.given;
                let (kind, name) = (reactor.kind.as_str(), &reactor.name);
                let message = format!(
                    "the {kind} {name:?} would act on its events as if they were new, such as \
                     {event_type:?} in {stream:?}; give --trigger-reactors if it should"
                );
                return Err(Error::invalid("input", message));
            }
        }
        Ok(())
    }
}
