//! Seals and proofs: showing someone who does not trust the store that its history is unchanged.
//!
//! [`Store::seal`] signs the root of a Merkle tree over every stored event. Later,
//! [`Store::verify_seal`] shows that the log still begins with that history, and [`Store::prove`]
//! gives a [`Proof`] of one event that is checked with no store. `docs/seals.md` has the formats.

mod inclusion;
mod key;
mod leaf;
mod log_tree;
mod seal;
mod tree;

use annal_core::{Error, Problem, Result};

use self::log_tree::{Cache, LogTree};
pub use self::{
    inclusion::{Content, Proof, ProvenEvent},
    key::{PublicKey, SigningKey},
    seal::Seal,
    tree::Hash,
};
use crate::Store;

/// The version of the leaf, the seal and the proof, which change together.
const FORMAT: u32 = 1;

impl Store {
    /// Signs the log as it stands. It reads only the events that are new since the last seal or
    /// proof, and appends nothing.
    pub async fn seal(&self, key: &SigningKey) -> Result<Seal> {
        let head = self.head().await?;
        let root = LogTree::new(self, head, Cache::Use).hash(0..head.position).await?;
        Ok(Seal::sign(head.position, root, self.backend().cells().now().await?, key))
    }

    /// Fails unless the log begins with exactly the history that was sealed. It reads every sealed
    /// event, and uses nothing that is cached.
    ///
    /// Anyone can seal any history. Unless the seal was kept out of a forger's reach, also call
    /// [`Seal::verify`] with a key that was known beforehand.
    pub async fn verify_seal(&self, seal: &Seal) -> Result<()> {
        let tree = self.tree_for(seal, Cache::Ignore).await?;
        if tree.hash(0..seal.size).await? == seal.root { Ok(()) } else { Err(other_history(seal)) }
    }

    /// Proves that the event at `position` is part of the history that was sealed.
    pub async fn prove(&self, position: u64, seal: &Seal) -> Result<Proof> {
        if !(1..=seal.size).contains(&position) {
            let message = format!("{position} is not among the {} events sealed", seal.size);
            return Err(Error::problem(Problem::NotFound, "position", message));
        }
        // Only the events themselves may be blamed, so a failure is tried again without the cache.
        for cache in [Cache::Use, Cache::Refresh] {
            let tree = self.tree_for(seal, cache).await?;
            let mut path = Vec::new();
            for sibling in tree::siblings(position - 1, seal.size) {
                path.push(tree.hash(sibling).await?);
            }
            let event = tree.event(position).await?.get().into();
            let proof = Proof { format: FORMAT, event, path, seal: seal.clone() };
            if proof.verify(&seal.public_key).is_ok() {
                return Ok(proof);
            }
        }
        Err(other_history(seal))
    }

    async fn tree_for(&self, seal: &Seal, cache: Cache) -> Result<LogTree<'_>> {
        seal.verify(&seal.public_key)?;
        let head = self.head().await?;
        if head.position < seal.size {
            let message = format!("covers {} events, but the log has {}", seal.size, head.position);
            return Err(Error::invalid("seal", message));
        }
        Ok(LogTree::new(self, head, cache))
    }
}

fn other_history(seal: &Seal) -> Error {
    let message = format!(
        "the log's first {} events are not those that were sealed at {}",
        seal.size, seal.sealed_at
    );
    Error::invalid("seal", message)
}
