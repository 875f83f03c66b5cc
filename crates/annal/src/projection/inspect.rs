//! Looking at a keyed view's rows without its code.

use annal_core::{
    Error, Problem, Result,
    sink::{RowSink, Rows, Selection},
};

use super::SqliteSink;
use crate::{ConsumerKind, Store, consumer::Registration, personal::Reach};

impl crate::Consumers {
    /// Rows of the keyed view `name`, as JSON text, if it is in the place that [`Store::view`]
    /// gives it and that is not memory. Rows that may still hold erased data are refused.
    pub async fn rows(&self, name: &str, selection: &Selection) -> Result<Rows> {
        let store = &self.store;
        let view = Registration::load(store, name).await?.value;
        if view.kind != ConsumerKind::View {
            return Err(Error::invalid("consumer", format!("{name:?} is not a keyed view")));
        }
        let Some(found) = select_in_default_place(store, name, selection).await? else {
            let message = "is not built yet, or its rows are in memory or in a sink of their own";
            return Err(Error::problem(Problem::NotFound, name, message));
        };
        let checkpoint = found.generation.checkpoint;
        let erasure = Reach::new(view.kind, &view.query()).look(store, None).await?;
        if checkpoint.position < erasure {
            return Err(Error::unavailable(format!(
                "{name:?} has yet to erase what was forgotten at position {erasure}"
            )));
        }
        if !store.log_holds(checkpoint).await? {
            return Err(Error::unavailable(format!("{name:?} was built from another history")));
        }
        Ok(found)
    }
}

async fn select_in_default_place(
    store: &Store,
    name: &str,
    selection: &Selection,
) -> Result<Option<Rows>> {
    #[cfg(feature = "postgres")]
    if let Some(postgres) = store.postgres() {
        return postgres.sink().await?.select(name, selection).await;
    }
    // Opening would create it.
    match SqliteSink::path_beside(store, name)?.filter(|path| path.exists()) {
        Some(path) => SqliteSink::open(path).await?.select(name, selection).await,
        None => Ok(None),
    }
}
