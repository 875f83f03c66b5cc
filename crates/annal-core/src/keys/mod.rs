//! The keys whose destruction erases personal data.
//!
//! A backend supplies a [`KeyStore`], which is one more table of cells. The rules for what goes in
//! it are written once, in [`Keys`].

mod record;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;

pub use self::record::{Key, KeyId, Secret, SubjectKeys};
use crate::{Cell, CellGuard, CellWrite, Conflict, Error, Result};

/// Before a subject whose key is destroyed, and whose erasure the log may not have yet.
const UNRECORDED: &str = "unrecorded/";
/// Before the number of a rotation that a later one has followed.
const SUPERSEDED: &str = "superseded/";
/// An attempt fails only because another's succeeded.
const ATTEMPTS: usize = 1000;

/// A durable table of cells that is kept apart from the log and from the other cells. Any process
/// may write it.
///
/// Each method means what it does in [`Cells`](crate::Cells). A table that is missing or out of
/// reach is an error.
#[async_trait]
pub trait KeyStore: Send + Sync + 'static {
    /// The cells with these keys, in the order asked, as they all were at one moment.
    async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Cell>>>;

    /// The first `limit` cells, in byte order, that begin with `prefix` and come after `after`.
    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Cell>>;

    /// Makes all of the changes or, if a guard fails, none, and answers once they are on disk.
    async fn write(&self, writes: Vec<CellWrite>) -> Result<u64>;

    /// Clears whatever traces of replaced values are left, where the database allows it.
    async fn purge(&self) -> Result<()> {
        Ok(())
    }
}

/// Subjects' keys in a [`KeyStore`]. Every change is atomic, and safe beside other processes.
#[derive(Clone)]
pub struct Keys(Arc<dyn KeyStore>);

impl Keys {
    /// What the cell of each subject's keys begins with.
    pub const PREFIX: &str = "subject/";

    /// The keys in `store`.
    pub fn new(store: Arc<dyn KeyStore>) -> Self {
        Self(store)
    }

    /// Each subject's record. That of an unknown subject has no keys, not even tombstones.
    pub async fn get(&self, subjects: &[&str]) -> Result<Vec<SubjectKeys>> {
        Ok(self.fetch(subjects).await?.into_iter().map(|(record, _)| record).collect())
    }

    /// A page of all the records, tombstones included, in byte order of their subjects.
    pub async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<SubjectKeys>> {
        let after = after.map(cell_key).unwrap_or_default();
        self.0.list(Self::PREFIX, &after, limit).await?.iter().map(decode).collect()
    }

    /// Adds a page that [`Self::list`] gave, here or elsewhere. Nothing is lost by it, and a
    /// destroyed key stays destroyed, in whichever order sets are put.
    pub async fn put(&self, records: &[SubjectKeys]) -> Result<()> {
        let mut merged = BTreeMap::new();
        for record in records {
            let empty = || SubjectKeys::new(&record.subject, []);
            merged.entry(record.subject.as_str()).or_insert_with(empty).merge(record);
        }
        let subjects: Vec<_> = merged.keys().copied().collect();
        let change = |ours: &mut SubjectKeys, also: &mut Vec<CellWrite>| {
            let before = rotation(ours);
            merged.get(ours.subject.as_str()).into_iter().for_each(|theirs| ours.merge(theirs));
            if ours.subject == SubjectKeys::MASTER && rotation(ours) > before {
                also.push(CellWrite::set(format!("{SUPERSEDED}{before}"), [], CellGuard::Any));
            }
        };
        self.update(&subjects, change).await.map(drop)
    }

    /// Gives each subject that has no current key the one offered for it, and answers with their
    /// records. Keys offered for a rotation that has since been followed are a conflict.
    pub async fn create(&self, offers: &BTreeMap<&str, Key>) -> Result<Vec<SubjectKeys>> {
        let subjects: Vec<_> = offers.keys().copied().collect();
        let change = |record: &mut SubjectKeys, also: &mut Vec<CellWrite>| {
            if let (None, Some(key)) = (record.current(), offers.get(record.subject.as_str())) {
                record.keys.push(key.clone());
                let guard =
                    CellWrite::delete(format!("{SUPERSEDED}{}", key.rotation), CellGuard::Absent);
                if !also.contains(&guard) {
                    also.push(guard);
                }
            }
        };
        self.update(&subjects, change).await
    }

    /// Replaces a subject's keys with tombstones, and answers with its record. Unless the subject
    /// is unknown, it is then among the [`Self::unrecorded`], also when this is a repeat.
    pub async fn destroy(&self, subject: &str) -> Result<SubjectKeys> {
        let change = |record: &mut SubjectKeys, also: &mut Vec<CellWrite>| {
            record.keys.iter_mut().for_each(|key| key.secret = None);
            if let Some(last) = record.keys.last() {
                let id = last.id.0.to_le_bytes();
                also.push(CellWrite::set(format!("{UNRECORDED}{subject}"), id, CellGuard::Any));
            }
        };
        let record = self.update(&[subject], change).await?.pop();
        record.ok_or_else(|| Error::unavailable("the key store gave no answer"))
    }

    /// Clears the traces of keys that were destroyed or wrapped anew. It may rewrite the whole store.
    pub async fn purge(&self) -> Result<()> {
        self.0.purge().await
    }

    /// Up to `limit` erasures that are still to be recorded in the log.
    pub async fn unrecorded(&self, limit: usize) -> Result<Vec<Unrecorded>> {
        let read = |cell: Cell| {
            let id = cell.value.try_into().map_err(|_| Error::corrupt("a request to forget"))?;
            let subject = cell.key.strip_prefix(UNRECORDED).unwrap_or_default().to_owned();
            Ok(Unrecorded { subject, key: KeyId(u64::from_le_bytes(id)), revision: cell.revision })
        };
        self.0.list(UNRECORDED, "", limit).await?.into_iter().map(read).collect()
    }

    /// Adds another store's [`Self::unrecorded`] erasures, each a subject and its last key.
    pub async fn put_unrecorded(&self, erasures: &[(String, KeyId)]) -> Result<()> {
        let write = |(subject, key): &(String, KeyId)| {
            CellWrite::set(format!("{UNRECORDED}{subject}"), key.0.to_le_bytes(), CellGuard::Any)
        };
        if !erasures.is_empty() {
            self.0.write(erasures.iter().map(write).collect()).await?;
        }
        Ok(())
    }

    /// Takes an erasure off that list, unless its subject has been forgotten again since.
    pub async fn recorded(&self, erasure: &Unrecorded) -> Result<()> {
        let key = format!("{UNRECORDED}{}", erasure.subject);
        let guard = CellGuard::Revision(erasure.revision);
        match self.0.write(vec![CellWrite::delete(key, guard)]).await {
            Ok(_) | Err(Error::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn fetch(&self, subjects: &[&str]) -> Result<Vec<(SubjectKeys, CellGuard)>> {
        let cells = self.0.get(subjects.iter().copied().map(cell_key).collect()).await?;
        let read = |(subject, cell): (&&str, Option<Cell>)| match cell {
            Some(cell) => Ok((decode(&cell)?, CellGuard::Revision(cell.revision))),
            None => Ok((SubjectKeys::new(*subject, []), CellGuard::Absent)),
        };
        subjects.iter().zip(cells).map(read).collect()
    }

    /// Changes distinct subjects' records, together with whatever `change` adds to the write.
    async fn update(
        &self,
        subjects: &[&str],
        change: impl Fn(&mut SubjectKeys, &mut Vec<CellWrite>),
    ) -> Result<Vec<SubjectKeys>> {
        for _ in 0..ATTEMPTS {
            let (mut records, mut writes, mut also) = (Vec::new(), Vec::new(), Vec::new());
            for (mut record, guard) in self.fetch(subjects).await? {
                let before = record.keys.clone();
                change(&mut record, &mut also);
                if record.keys != before {
                    let value = serde_json::to_vec(&record).map_err(Error::unavailable)?;
                    writes.push(CellWrite::set(cell_key(&record.subject), value, guard));
                }
                records.push(record);
            }
            writes.append(&mut also);
            if writes.is_empty() {
                return Ok(records);
            }
            match self.0.write(writes).await {
                Err(Error::Conflict(Conflict::Cell { key })) if !key.starts_with(SUPERSEDED) => {}
                answer => return answer.map(|_| records),
            }
        }
        Err(Error::unavailable("other processes keep changing the same keys"))
    }
}

/// A destroyed key whose erasure the log may not have yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unrecorded {
    /// Whose it was.
    pub subject: String,
    /// The last of the subject's keys at the time.
    pub key: KeyId,
    revision: u64,
}

fn rotation(master: &SubjectKeys) -> u32 {
    master.current().map_or(0, |key| key.rotation)
}

fn cell_key(subject: &str) -> String {
    format!("{}{subject}", Keys::PREFIX)
}

/// The cell has passed its checksum, so one that does not decode is a newer program's.
fn decode(cell: &Cell) -> Result<SubjectKeys> {
    serde_json::from_slice(&cell.value).map_err(|cause| Error::invalid("store", cause))
}
