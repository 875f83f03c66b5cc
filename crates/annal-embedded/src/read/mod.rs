//! Answering reads from a snapshot.

mod page;

use annal_core::{Batch, Checkpoint, Conflict, Error, Flags, Header, Page, Query, QueryItem, Read};

use self::page::PageBuilder;
use crate::{
    engine::Snapshot,
    fault::Outcome,
    index::{Cursor, Direction, Kind, Term},
    log::Walk,
};

impl Snapshot {
    pub fn read(&self, read: &Read) -> Outcome<Page> {
        let cut_short = self.obstacle.as_ref().filter(|_| read.before > self.head.position + 1);
        if let Some(obstacle) = cut_short.filter(|_| read.backwards) {
            return Err(obstacle.clone().into());
        }
        self.check_history(read.history)?;
        let mut first = read.after.saturating_add(1);
        let end = self.head.position.min(read.before.saturating_sub(1));
        let mut last = end;
        if let Some((nth, term)) = read.from_match.zip(only_term(&read.query)) {
            let start = self.index.nth(&term, nth)?.unwrap_or(u64::MAX);
            if read.backwards {
                last = last.min(start);
            } else {
                first = first.max(start);
            }
        }

        let mut builder = PageBuilder::new(self, read.limit);
        let unfiltered = read.query.items.iter().any(|item| item.term_count() == 0);
        let more = if unfiltered && !read.backwards && read.query.items.len() == 1 {
            builder.take_all(first..=last, read.query.system)?
        } else {
            let direction = if read.backwards { Direction::Backwards } else { Direction::Forwards };
            builder.take_matches(Cursor::new(&self.index, &read.query, first..=last, direction))?
        };
        let events = builder.events;
        if let Some(obstacle) = cut_short.filter(|_| !more && events.is_empty()) {
            return Err(obstacle.clone().into());
        }
        let more = more || cut_short.is_some();
        let through = match (more, read.backwards) {
            (true, _) => events.last().map_or(Checkpoint::START, |event| event.checkpoint()),
            (false, true) => Checkpoint::START,
            (false, false) => self.checkpoint_at(end)?,
        };
        // A caller that reads up to this head must meet the obstacle, not take the log for shorter.
        let unreadable = Checkpoint { position: self.head.position + 1, ..Checkpoint::START };
        let head = if cut_short.is_some() { unreadable } else { self.head };
        Ok(Page { events, more, through, head })
    }

    /// Refuses to speak for the whole log when only part of it can be read.
    pub fn check_whole(&self) -> Outcome<()> {
        self.obstacle.clone().map_or(Ok(()), |obstacle| Err(obstacle.into()))
    }

    pub fn check_history(&self, seen: Checkpoint) -> Outcome<()> {
        if seen.position > self.head.position {
            self.check_whole()?;
        } else if seen.position == 0 || self.checkpoint_at(seen.position)? == seen {
            return Ok(());
        }
        Err(Error::from(Conflict::History(seen)).into())
    }

    pub fn checkpoint_at(&self, position: u64) -> Outcome<Checkpoint> {
        match position {
            0 => Ok(Checkpoint::START),
            _ if position == self.head.position => Ok(self.head),
            _ => Ok(Checkpoint { position, mark: self.header_at(position)?.mark }),
        }
    }

    pub fn header_at(&self, position: u64) -> Outcome<Header> {
        Ok(self.log.record(self.index.offset(position)?, position)?.header)
    }

    pub fn walk_from(&self, position: u64) -> Outcome<Walk<'_>> {
        Walk::at(&self.log, position, self.index.offset(position)?)
    }

    /// Moves the head back to the end of an append, so that nobody is given part of one.
    pub fn leave_out_partial_append(&mut self) {
        while let Some(before) = self.head.position.checked_sub(1)
            && self.header_at(before + 1).is_ok_and(|last| !last.flags.has(Flags::ENDS_APPEND))
            && let Ok(earlier) = self.checkpoint_at(before)
        {
            self.head = earlier;
        }
    }

    /// The whole append that the event at `position` is part of.
    pub fn append_around(&self, mut position: u64) -> Outcome<Batch> {
        while position > 1 && !self.header_at(position - 1)?.flags.has(Flags::ENDS_APPEND) {
            position -= 1;
        }
        let (mut walk, mut events) = (self.walk_from(position)?, Batch::default());
        while !events.last().is_some_and(|event| event.ends_append()) {
            walk.next_into(&mut events)?;
        }
        Ok(events)
    }
}

fn only_term(query: &Query) -> Option<Term> {
    let QueryItem { stream, category, types, tags, subject } = query.items.first()?;
    let names = [
        (Kind::Stream, stream.as_ref()),
        (Kind::Category, category.as_ref()),
        (Kind::Type, types.first()),
        (Kind::Tag, tags.first()),
        (Kind::Subject, subject.as_ref()),
    ];
    names.into_iter().find_map(|(kind, name)| Some(Term::new(kind, name?)))
}
