//! The Merkle tree of RFC 9162, section 2.1, with SHA-256. Leaves count from 0.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Comes before the bytes of a leaf, so that no leaf hashes like a node.
pub(super) const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;

/// A SHA-256 hash. As text, it is 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] pub [u8; 32]);

impl Hash {
    #[inline]
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    #[inline]
    fn of_node(left: Self, right: Self) -> Self {
        let hasher = Sha256::new_with_prefix([NODE_PREFIX]);
        Self(hasher.chain_update(left.0).chain_update(right.0).finalize().into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A tree that grows to the right, kept as its full subtrees: each one's size and hash.
#[derive(Default)]
pub(super) struct Frontier(Vec<(u64, Hash)>);

impl Frontier {
    /// Adds a subtree of `size` leaves, and tells `completed` of each larger one that this fills.
    /// Only the last subtree may have a size that is not a power of two.
    #[inline]
    pub fn push(&mut self, mut size: u64, mut hash: Hash, mut completed: impl FnMut(u64, Hash)) {
        while let Some((_, left)) = self.0.pop_if(|(left_size, _)| *left_size == size) {
            (size, hash) = (size * 2, Hash::of_node(left, hash));
            completed(size, hash);
        }
        self.0.push((size, hash));
    }

    pub fn root(&self) -> Hash {
        let from_the_right = self.0.iter().rev().map(|&(_, hash)| hash);
        let root = from_the_right.reduce(|right, left| Hash::of_node(left, right));
        root.unwrap_or_else(|| Hash::of(&[]))
    }
}

/// The leaves under each sibling on the way from leaf `index` up to the root.
pub(super) fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut start, mut end, mut siblings) = (0, size, Vec::new());
    while end - start > 1 {
        let middle = start + (1 << (end - start - 1).ilog2());
        if index < middle {
            siblings.push(middle..end);
            end = middle;
        } else {
            siblings.push(start..middle);
            start = middle;
        }
    }
    siblings.reverse();
    siblings
}

/// The root that `path` leads to from leaf `index`, if it is a path of that leaf at all.
pub(super) fn root_from_path(index: u64, size: u64, leaf: Hash, path: &[Hash]) -> Option<Hash> {
    let siblings = siblings(index, size);
    let join = |hash, (leaves, &sibling): (&Range<u64>, &Hash)| match leaves.start > index {
        true => Hash::of_node(hash, sibling),
        false => Hash::of_node(sibling, hash),
    };
    (index < size && siblings.len() == path.len())
        .then(|| siblings.iter().zip(path).fold(leaf, join))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn leaf(index: u64) -> Hash {
        Hash([(index % 251) as u8; 32])
    }

    /// The RFC's MTH and PATH, as it defines them.
    #[derive(Default)]
    struct Definition(HashMap<Range<u64>, Hash>);

    impl Definition {
        fn halves(leaves: &Range<u64>) -> (Range<u64>, Range<u64>) {
            let middle = leaves.start + (leaves.end - leaves.start).next_power_of_two() / 2;
            (leaves.start..middle, middle..leaves.end)
        }

        fn hash(&mut self, leaves: Range<u64>) -> Hash {
            if leaves.end - leaves.start == 1 {
                return leaf(leaves.start);
            }
            if !self.0.contains_key(&leaves) {
                let (left, right) = Self::halves(&leaves);
                let node = [&[1][..], &self.hash(left).0, &self.hash(right).0].concat();
                self.0.insert(leaves.clone(), Hash::of(&node));
            }
            self.0[&leaves]
        }

        fn path(index: u64, leaves: Range<u64>) -> Vec<Range<u64>> {
            match Self::halves(&leaves) {
                (left, _) if left.is_empty() => Vec::new(),
                (left, right) if index < left.end => {
                    [Self::path(index, left), vec![right]].concat()
                }
                (left, right) => [Self::path(index, right), vec![left]].concat(),
            }
        }
    }

    #[test]
    fn every_leaf_of_every_tree_up_to_260_has_the_defined_path_to_the_defined_root() {
        let (mut definition, mut frontier) = (Definition::default(), Frontier::default());
        for size in 1..=260 {
            frontier.push(1, leaf(size - 1), |_, _| ());
            let root = definition.hash(0..size);
            assert_eq!(frontier.root(), root);
            for index in 0..size {
                let nodes = Definition::path(index, 0..size);
                assert_eq!(siblings(index, size), nodes);
                let path: Vec<_> = nodes.into_iter().map(|node| definition.hash(node)).collect();
                assert_eq!(root_from_path(index, size, leaf(index), &path), Some(root));
            }
        }
        assert_eq!(root_from_path(1, 1, leaf(0), &[]), None);
    }
}
