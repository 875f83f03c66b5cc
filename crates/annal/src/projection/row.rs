//! What an application declares of a keyed view.

use annal_core::{Error, Event, Query, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::{DomainEvent, schema::TypedQuery};

/// One row of a read model, and how events change it. Start it with
/// [`Store::view`](crate::Store::view).
///
/// A row is stored as JSON, and must read back as the same value.
pub trait KeyedView: Default + Serialize + DeserializeOwned + Send + 'static {
    /// The events that it folds.
    type Event: DomainEvent;

    /// The view's name: up to 48 small letters, digits, `_` and `-`.
    const NAME: &str;

    /// With `None`, each new build of the program rebuilds the rows, so a changed fold can never
    /// meet old ones. With a number they are kept, and whoever changes the fold must change it.
    const VERSION: Option<u32> = None;

    /// The fields that lists are often filtered by.
    const INDEXES: &[&str] = &[];

    /// Which events it reads. One among them that is not a [`Self::Event`] stops the view.
    fn query() -> impl Into<Query>;

    /// The key of the row that an event changes, if any. By default, its stream's name.
    fn key(_event: &Self::Event, stored: Event<'_>) -> Option<String> {
        Some(stored.stream().to_owned())
    }

    /// Changes the row, which begins as the default.
    fn apply(&mut self, event: &Self::Event, stored: Event<'_>);

    /// Whether the row, as an event has just left it, is to be deleted.
    fn is_deleted(&self) -> bool {
        false
    }
}

/// What a view asks the store for, which includes its types' former names.
pub(super) fn stored_query<V: KeyedView>() -> Query {
    TypedQuery::<V::Event>::new(V::query()).stored().clone()
}

pub(super) fn decode_row<V: KeyedView>(text: &str) -> Result<V> {
    // The cause could quote the row, and this error may be kept in the consumer's status.
    serde_json::from_str(text).map_err(|cause| {
        let (row_type, column) = (std::any::type_name::<V>(), cause.column());
        let advice = "if the type has changed, change its VERSION";
        let message = format!("a stored row is no {row_type} (at byte {column}); {advice}");
        Error::invalid(V::NAME, message)
    })
}
