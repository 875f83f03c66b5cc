//! Querying a keyed view.

use std::{marker::PhantomData, ops::Deref, sync::Arc, time::Duration};

use annal_core::{
    Error, Result,
    sink::{RowSink, Selection, check_field},
};

use super::{
    KeyedView, Projection, SqliteSink,
    keyed::Keyed,
    row::{decode_row, stored_query},
};
use crate::{Consumer, ConsumerKind, Store, schema::is_in_use};

impl Store {
    /// Starts a keyed view in its default place, which is the store's own database if that is
    /// PostgreSQL, and otherwise [`SqliteSink::beside`] the store.
    pub async fn view<V: KeyedView>(&self) -> Result<View<V>> {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.postgres() {
            return self.view_in(postgres.sink().await?).await;
        }
        self.view_in(SqliteSink::beside(self, V::NAME).await?).await
    }

    /// Starts a keyed view whose rows are in `sink`.
    pub async fn view_in<V: KeyedView>(&self, sink: impl RowSink) -> Result<View<V>> {
        V::INDEXES.iter().try_for_each(|field| check_field(field))?;
        let sink: Arc<dyn RowSink> = Arc::new(sink);
        let query = stored_query::<V>();
        let projection = Projection {
            version: V::VERSION,
            is_in_use: is_in_use::<V::Event>,
            ..Projection::new(V::NAME, query)
        };
        let projector = Arc::new(Keyed::<V>::new(self, sink.clone()));
        let consumer = projection.start_as(ConsumerKind::View, self, projector).await?;
        Ok(View { consumer, sink, position: 0, row: PhantomData })
    }
}

/// A running keyed view. It is also a [`Consumer`], which gives it `wait_for` and `catch_up`.
#[must_use = "a view stops when its last handle is dropped"]
pub struct View<V> {
    consumer: Consumer,
    pub(super) sink: Arc<dyn RowSink>,
    position: u64,
    row: PhantomData<fn() -> V>,
}

impl<V> Clone for View<V> {
    fn clone(&self) -> Self {
        Self { consumer: self.consumer.clone(), sink: self.sink.clone(), ..*self }
    }
}

impl<V> Deref for View<V> {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

type Texts = Vec<(String, String)>;

impl<V: KeyedView> View<V> {
    /// A handle whose queries first wait for `position`, so that they see the write that got it.
    pub fn at_least(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    /// A handle whose waits end after `timeout`, in place of ten seconds.
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { consumer: self.consumer.timeout(timeout), ..self.clone() }
    }

    /// The row with this key.
    pub async fn get(&self, key: &str) -> Result<Option<V>> {
        self.list(Selection::key(key)).await.map(only_row)
    }

    /// Rows with their keys, in byte order of the keys, as they stood at one instant.
    pub async fn list(&self, selection: Selection) -> Result<Vec<(String, V)>> {
        Ok(self.select(&selection).await?.1)
    }

    /// Gives the row with this key, and again whenever it changes.
    pub fn watch(&self, key: &str) -> Watch<V, Option<V>> {
        Watch { view: self.clone(), selection: Selection::key(key), shape: only_row, last: None }
    }

    /// Gives a list, and again whenever it changes.
    pub fn watch_list(&self, selection: Selection) -> Watch<V, Vec<(String, V)>> {
        Watch { view: self.clone(), selection, shape: |rows| rows, last: None }
    }

    async fn select(&self, selection: &Selection) -> Result<(Texts, Vec<(String, V)>)> {
        let read = || async {
            let found = self.sink.select(V::NAME, selection).await?;
            Ok(found.map(|found| (found.generation.checkpoint.position, found.rows)))
        };
        let texts = self.answer(self.position, read).await?;
        if let Ok(rows) = decode_rows(&texts) {
            return Ok((texts, rows));
        }
        // They may be an older version's rows, which this build cannot read.
        self.wait_until_built().await?;
        let texts = self.answer(self.position, read).await?;
        decode_rows(&texts).map(|rows| (texts, rows))
    }
}

fn decode_rows<V: KeyedView>(texts: &Texts) -> Result<Vec<(String, V)>> {
    texts.iter().map(|(key, text)| Ok((key.clone(), decode_row(text)?))).collect()
}

fn only_row<V>(mut rows: Vec<(String, V)>) -> Option<V> {
    rows.pop().map(|(_, row)| row)
}

/// A query of a view that answers again whenever its answer changes.
#[must_use = "nothing is read until `next` is awaited"]
pub struct Watch<V, T> {
    view: View<V>,
    selection: Selection,
    shape: fn(Vec<(String, V)>) -> T,
    last: Option<Texts>,
}

impl<V: KeyedView, T> Watch<V, T> {
    /// At first the current answer, and after that the next one that differs. A caller that is
    /// slower than the changes gets the latest, and costs no memory. Dropping the future loses
    /// nothing. In place of waiting, it is an error while the view is paused or has failed, and once
    /// it is shut down.
    pub async fn next(&mut self) -> Result<T> {
        let mut changes = self.view.changes();
        loop {
            // Before the rows are read, so that the last change before a halt is given.
            let orders = self.view.orders_if_halted().await;
            let halt = changes.borrow_and_update().halt_under(orders);
            let (texts, rows) = self.view.select(&self.selection).await?;
            if self.last.as_ref() != Some(&texts) {
                self.last = Some(texts);
                return Ok((self.shape)(rows));
            }
            drop(rows);
            if let Some(cause) = halt {
                return Err(Error::unavailable(format!("{:?} stands still: {cause}", V::NAME)));
            }
            let ended = |_| Error::unavailable(format!("{:?} was shut down", V::NAME));
            changes.changed().await.map_err(ended)?;
        }
    }
}
