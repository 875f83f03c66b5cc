//! What the writer remembers of the log. It only saves look-ups: the server checks that the log
//! still holds `head`, and that it ends there whenever a version is taken on trust.

use annal_core::Checkpoint;
use foldhash::HashMap;

const STREAMS: usize = 100_000;
const NAME_BYTES: usize = 8 << 20;
/// After this many commits in a row, the writer bets that it is the only one.
const LONELY_COMMITS: u64 = 8;

#[derive(Default)]
pub(super) struct Knowledge {
    pub head: Checkpoint,
    streams: HashMap<String, Stream>,
    name_bytes: usize,
    /// Counts the times that another writer was noticed.
    era: u64,
    commits_in_era: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub version: u64,
    pub last: Checkpoint,
    era: u64,
}

impl Knowledge {
    pub fn stream(&self, name: &str) -> Option<Stream> {
        self.streams.get(name).copied()
    }

    /// Whether to take it that nobody has written to this stream since.
    pub fn trusts(&self, stream: Stream) -> bool {
        stream.era == self.era && self.commits_in_era >= LONELY_COMMITS
    }

    /// Notes where the log ends, in the same history.
    pub fn observe(&mut self, head: Checkpoint) {
        if head != self.head {
            (self.head, self.commits_in_era) = (head, 0);
            self.era += 1;
        }
    }

    /// Notes events, each with its stream and version, that were committed after `head`.
    pub fn record<'a>(&mut self, events: impl Iterator<Item = (&'a str, u64, Checkpoint)>) {
        self.commits_in_era += 1;
        for (name, version, last) in events {
            self.head = last;
            let stream = Stream { version, last, era: self.era };
            if let Some(known) = self.streams.get_mut(name) {
                *known = stream;
                continue;
            }
            if self.streams.len() >= STREAMS || self.name_bytes >= NAME_BYTES {
                self.streams.clear();
                self.name_bytes = 0;
            }
            self.name_bytes += name.len();
            self.streams.insert(name.to_owned(), stream);
        }
    }
}
