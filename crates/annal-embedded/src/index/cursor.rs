//! Finding a query's positions by skipping through its terms' lists together, so that the cost
//! follows the matches and not the size of the log.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::RangeInclusive,
};

use annal_core::{Query, QueryItem};

use super::{Index, Kind, Part, Term};
use crate::fault::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forwards,
    Backwards,
}

impl Direction {
    /// Turns a position into a key that rises in this direction, and a key back into a position.
    #[inline]
    fn key(self, position: u64) -> u64 {
        match self {
            Self::Forwards => position,
            Self::Backwards => !position,
        }
    }
}

/// The key after every other, in either direction.
const END: u64 = u64::MAX;

pub(crate) struct Cursor<'a> {
    scope: Scope<'a>,
    root: Node,
    next_key: u64,
}

struct Scope<'a> {
    index: &'a Index,
    direction: Direction,
    last_key: u64,
}

enum Node {
    Everything,
    Term { term: Term, keys: Vec<u64>, passed: usize },
    All(Vec<Node>),
    Any { nodes: Vec<Node>, next_keys: BinaryHeap<Reverse<(u64, usize)>> },
    Except(Box<[Node; 2]>),
}

impl<'a> Cursor<'a> {
    pub fn new(
        index: &'a Index,
        query: &Query,
        range: RangeInclusive<u64>,
        direction: Direction,
    ) -> Self {
        let may_be_system = |item: &&QueryItem| {
            !query.system
                && !item.names_system()
                && item.stream.is_none()
                && item.category.is_none()
        };
        let (hiding, plain): (Vec<_>, Vec<_>) = query.items.iter().partition(may_be_system);
        let mut alternatives: Vec<_> = plain.into_iter().map(Node::item).collect();
        if !hiding.is_empty() {
            let wanted = Node::any(hiding.into_iter().map(Node::item).collect());
            alternatives
                .push(Node::Except(Box::new([wanted, Node::term(Term::new(Kind::System, ""))])));
        }
        Self::of(index, Node::any(alternatives), range, direction)
    }

    pub fn of_term(index: &'a Index, term: Term, range: RangeInclusive<u64>) -> Self {
        Self::of(index, Node::term(term), range, Direction::Forwards)
    }

    fn of(index: &'a Index, root: Node, range: RangeInclusive<u64>, direction: Direction) -> Self {
        let (start, end) = (direction.key(*range.start()), direction.key(*range.end()));
        let next_key = if range.is_empty() { END } else { start.min(end) };
        Self { scope: Scope { index, direction, last_key: start.max(end) }, root, next_key }
    }

    #[inline]
    pub fn next(&mut self) -> Outcome<Option<u64>> {
        let key = self.root.seek(&self.scope, self.next_key)?;
        self.next_key = key.saturating_add(1);
        Ok((key != END).then(|| self.scope.direction.key(key)))
    }
}

impl Node {
    fn term(term: Term) -> Self {
        Self::Term { term, keys: Vec::new(), passed: 0 }
    }

    fn item(item: &QueryItem) -> Self {
        let node = |kind| move |name: &String| Self::term(Term::new(kind, name));
        // Those likely to be rarest come first, and the others skip to them.
        let mut required: Vec<_> = (item.stream.iter().map(node(Kind::Stream)))
            .chain(item.subject.iter().map(node(Kind::Subject)))
            .chain(item.tags.iter().map(node(Kind::Tag)))
            .collect();
        if !item.types.is_empty() {
            required.push(Self::any(item.types.iter().map(node(Kind::Type)).collect()));
        }
        required.extend(item.category.iter().map(node(Kind::Category)));
        if required.len() > 1 {
            Self::All(required)
        } else {
            required.pop().unwrap_or(Self::Everything)
        }
    }

    fn any(mut nodes: Vec<Self>) -> Self {
        if nodes.len() == 1
            && let Some(only) = nodes.pop()
        {
            return only;
        }
        Self::Any {
            next_keys: (0..nodes.len()).map(|number| Reverse((0, number))).collect(),
            nodes,
        }
    }

    /// The first matching key at or after `target`. Targets never go back.
    #[inline]
    fn seek(&mut self, scope: &Scope<'_>, target: u64) -> Outcome<u64> {
        if let Self::Term { keys, passed, .. } = self {
            while let Some(&key) = keys.get(*passed) {
                if key >= target {
                    return Ok(key);
                }
                *passed += 1;
            }
        }
        self.search(scope, target)
    }

    fn search(&mut self, scope: &Scope<'_>, mut target: u64) -> Outcome<u64> {
        if target > scope.last_key || target == END {
            return Ok(END);
        }
        match self {
            Self::Everything => Ok(target),
            Self::Term { term, keys, passed } => {
                if keys.is_empty() {
                    scope.index.prefetch_filters(term);
                }
                scope.fill(term, target, keys)?;
                *passed = 0;
                Ok(keys.first().copied().unwrap_or(END))
            }
            Self::All(nodes) => 'candidates: loop {
                for (number, node) in nodes.iter_mut().enumerate() {
                    let key = node.seek(scope, target)?;
                    let moved = std::mem::replace(&mut target, key) != key;
                    if key == END {
                        return Ok(END);
                    } else if moved && number > 0 {
                        continue 'candidates;
                    }
                }
                return Ok(target);
            },
            Self::Any { nodes, next_keys } => {
                while let Some(mut lowest) = next_keys.peek_mut() {
                    let Reverse((key, number)) = *lowest;
                    if key >= target {
                        return Ok(key);
                    }
                    match nodes.get_mut(number).map_or(Ok(END), |node| node.seek(scope, target))? {
                        END => _ = PeekMut::pop(lowest),
                        key => *lowest = Reverse((key, number)),
                    }
                }
                Ok(END)
            }
            Self::Except(pair) => loop {
                let [wanted, unwanted] = &mut **pair;
                let key = wanted.seek(scope, target)?;
                if key == END || unwanted.seek(scope, key)? != key {
                    return Ok(key);
                }
                target = key + 1;
            },
        }
    }
}

impl Scope<'_> {
    /// Replaces `keys` with the term's next few from `target` on. The last of all is [`END`].
    fn fill(&self, term: &Term, target: u64, keys: &mut Vec<u64>) -> Outcome<()> {
        keys.clear();
        let (direction, from) = (self.direction, self.direction.key(target));
        let (mut number, last_number) =
            (self.index.part_of(from), self.index.part_of(direction.key(self.last_key)));
        while let Some(part) = self.index.parts.get(number) {
            match part {
                Part::Run(run) => run.fill(term, from, direction, keys)?,
                Part::Tail(_, tail) => tail.read().fill(term, from, direction, keys),
            }
            if !keys.is_empty() || number == last_number {
                break;
            }
            number =
                if direction == Direction::Forwards { number + 1 } else { number.wrapping_sub(1) };
        }
        keys.iter_mut().for_each(|key| *key = direction.key(*key));
        let in_range = keys.partition_point(|&key| key <= self.last_key);
        if in_range < keys.len() || keys.is_empty() {
            keys.truncate(in_range);
            keys.push(END);
        }
        Ok(())
    }
}
