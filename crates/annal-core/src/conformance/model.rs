//! The reference log, kept in step with a backend so that their answers can be compared exactly.

use std::fmt::Debug;

use super::Workload;
use crate::{
    Append, Backend, Checkpoint, Mark, Page, Read, Receipt, Replica, Result, StoredEvent,
    TermCount, TermList, Timestamp, memory::Log,
};

/// What a backend should hold: [`Memory`](crate::Memory)'s log, with the backend's own marks and
/// times. Its methods need no runtime, and those named `check` panic on a difference.
#[derive(Clone, Default)]
pub struct Model {
    pub(super) log: Log,
}

impl Model {
    /// A model that holds these whole appends.
    pub fn of(events: Vec<StoredEvent>) -> Self {
        let mut log = Log::default();
        log.replicate(Replica { after: Checkpoint::START, events }).unwrap();
        Self { log }
    }

    /// The whole log.
    pub fn events(&self) -> &[StoredEvent] {
        self.log.events()
    }

    /// Its last event.
    pub fn head(&self) -> Checkpoint {
        self.log.head()
    }

    /// Applies `chain`, and checks that the backend's `answers` to it are the right ones.
    #[track_caller]
    pub fn check_chain(&mut self, chain: &[Append], answers: &[Result<Receipt>]) {
        let mut expected = Vec::new();
        for (index, append) in chain.iter().enumerate() {
            let receipt = answers.get(index).and_then(|answer| answer.as_ref().ok());
            let stamp = receipt.map(|receipt| (receipt.recorded_at, receipt.mark));
            let before = self.head();
            let answer = self.append(append, stamp);
            assert!(self.head() == before || self.head().mark != before.mark, "a mark repeats");
            let applied = answer.as_ref().is_ok_and(|receipt| !receipt.duplicate);
            expected.push(answer);
            if !applied {
                break;
            }
        }
        assert_same(&answers, &expected, &chain);
    }

    /// Applies as much of `chains`, which were never answered, as the backend turns out to hold.
    /// `found` is what it has beyond this model's head, and must be whole appends of them, in order.
    #[track_caller]
    pub fn check_unanswered(&mut self, chains: &[Vec<Append>], found: &[StoredEvent]) {
        let start = self.events().len();
        for chain in chains {
            for append in chain {
                let Some(next) = found.get(self.events().len() - start) else { break };
                let answer = self.append(append, Some((next.recorded_at, next.mark)));
                if !answer.is_ok_and(|receipt| !receipt.duplicate) {
                    break;
                }
            }
        }
        assert_eq!(found, &self.events()[start..], "these are not whole appends of {chains:?}");
    }

    /// Checks a backend's first page of `read`. Where it ends the page is its own choice.
    #[track_caller]
    pub fn check_page(&self, read: &Read, answer: &Result<Page>) {
        let (page, whole) = match (answer, self.log.read(read, usize::MAX)) {
            (Ok(page), Ok(whole)) => (page, whole),
            (answer, expected) => return assert_same(answer, &expected, read),
        };
        let Some(next) = whole.events.get(page.events.len()) else {
            return assert_eq!(*page, whole, "for {read:?}");
        };
        let last = page.events.last().expect("a page is empty though events match");
        assert_ne!(last.header().mark, next.header().mark, "a page ends in an append: {read:?}");
        let mut expected = Page { more: true, through: last.checkpoint(), ..whole };
        expected.events.truncate(page.events.len());
        assert_eq!(*page, expected, "for {read:?}");
    }

    /// Checks a backend's list of names.
    #[track_caller]
    pub fn check_terms(&self, list: &TermList, answer: &[TermCount]) {
        assert_eq!(answer, self.log.terms(list), "for {list:?}");
    }

    /// Checks every page of `read` on `backend`.
    pub async fn check_read(&self, backend: &dyn Backend, mut read: Read) {
        loop {
            let answer = backend.read(&read).await;
            self.check_page(&read, &answer);
            match answer {
                Ok(page) if page.more && (page.events.len() as u64) < read.limit => {
                    read.advance(&page);
                }
                _ => return,
            }
        }
    }

    /// Checks `backend`'s head and whole log, and `count` random reads and lists of names.
    pub async fn check_reads(&self, backend: &dyn Backend, workload: &mut Workload, count: usize) {
        assert_eq!(backend.head().await.unwrap(), self.head());
        self.check_read(backend, Read::new(crate::Query::all().with_system())).await;
        for _ in 0..count {
            self.check_random_read(backend, workload).await;
        }
    }

    /// Sends `steps` random chains to `backend`, and checks each answer and a read after it.
    pub async fn check_steps(
        &mut self,
        backend: &dyn Backend,
        workload: &mut Workload,
        steps: usize,
    ) {
        for _ in 0..steps {
            let chain = workload.chain(self);
            self.check_chain(&chain, &backend.append_chain(chain.clone()).await);
            self.check_random_read(backend, workload).await;
        }
        self.check_reads(backend, workload, 0).await;
    }

    async fn check_random_read(&self, backend: &dyn Backend, workload: &mut Workload) {
        self.check_read(backend, workload.read(self)).await;
        let list = workload.term_list();
        self.check_terms(&list, &backend.terms(&list).await.unwrap());
    }

    fn append(&mut self, append: &Append, stamp: Option<(Timestamp, Mark)>) -> Result<Receipt> {
        let (now, mark) = stamp.unwrap_or_else(|| (Timestamp::MIN, Mark::random()));
        self.log.append(append.clone(), now, mark)
    }
}

/// Errors cannot be compared, but their fields can be printed.
#[track_caller]
fn assert_same(answer: &impl Debug, expected: &impl Debug, request: &impl Debug) {
    let (answer, expected) = (format!("{answer:?}"), format!("{expected:?}"));
    assert!(answer == expected, "  answer: {answer}\nexpected: {expected}\n request: {request:?}");
}

/// Every page of a read, as owned events.
pub async fn read_all(backend: &dyn Backend, read: &Read) -> Result<Vec<StoredEvent>> {
    let (mut read, mut events) = (read.clone(), Vec::new());
    loop {
        let page = backend.read(&read).await?;
        events.extend(page.events.iter().map(|event| event.to_stored()));
        read.advance(&page);
        if !page.more || read.limit == 0 {
            return Ok(events);
        }
        assert!(!page.events.is_empty(), "an empty page says that there is more: {read:?}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Memory, NewEvent, Query};

    /// A chain of two appends with two events each, its answers, and the events that it stored.
    async fn stored() -> (Vec<Append>, Vec<Result<Receipt>>, Vec<StoredEvent>) {
        let (store, event) = (Memory::default(), NewEvent::new("a", "Noted", "{}"));
        let chain = vec![Append::new([event.clone(), event]); 2];
        let answers = store.append_chain(chain.clone()).await;
        (chain, answers, read_all(&store, &Read::new(Query::all())).await.unwrap())
    }

    #[tokio::test]
    async fn an_unanswered_chain_may_end_between_any_two_appends() {
        let (chain, _, events) = stored().await;
        for count in [0, 2, 4] {
            let mut model = Model::default();
            model.check_unanswered(std::slice::from_ref(&chain), &events[..count]);
            assert_eq!(model.events(), &events[..count]);
        }
    }

    #[tokio::test]
    #[should_panic(expected = "not whole appends")]
    async fn half_an_append_is_caught() {
        let (chain, _, events) = stored().await;
        Model::default().check_unanswered(std::slice::from_ref(&chain), &events[..3]);
    }

    #[tokio::test]
    #[should_panic(expected = "Conflict")]
    async fn an_ignored_condition_is_caught() {
        let (mut chain, answers, _) = stored().await;
        chain[1] = chain[1].clone().expect("a", 0);
        Model::default().check_chain(&chain, &answers);
    }

    #[tokio::test]
    #[should_panic(expected = "a page ends in an append")]
    async fn a_page_cut_inside_an_append_is_caught() {
        let (_, _, events) = stored().await;
        let page = Page { events: events[..3].iter().collect(), ..Page::default() };
        Model::of(events).check_page(&Read::new(Query::all()), &Ok(page));
    }
}
