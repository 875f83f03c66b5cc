//! Seals and proofs.

mod auditor;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use annal::{
    Append, Checkpoint, Mark, NewEvent, Page, Query, Receipt, Result, Store, StoredEvent,
    TermCount, TermList, Timestamp, Uuid, Verification,
    proof::{Content, Proof, Seal, SigningKey},
};
use annal_core::{
    Backend, CellGuard, CellWrite, Cells, Durability, KeyStore, Memory, PersonalField, Read,
    Replica,
};
use serde_json::{Value, json};

/// Events of every shape, so that each part of a leaf is used.
pub fn varied(number: u64) -> NewEvent {
    let event =
        NewEvent::new(format!("order-{}", number % 5), "Placed", format!("{{\"n\": {number}}}"));
    match number % 7 {
        0 => event.tag("red").tag("größe:9"),
        1 => event.id(Uuid::from_u128(number.into())).metadata(r#"{"user":"u"}"#),
        2 => event.occurred_at(Timestamp::from_micros(-5)),
        3 => NewEvent::new("scan-1", "Scanned", [0xff, 0]).content_type("image/png"),
        4 => NewEvent::new("$own", "Noted", "{}"),
        _ => event,
    }
}

/// Adds `count` events, in appends of `together`, each with a key.
pub async fn grow(store: &Store, count: u64, together: usize) {
    let head = store.head().await.unwrap().position;
    for numbers in (head..head + count).collect::<Vec<_>>().chunks(together) {
        let append = Append::new(numbers.iter().copied().map(varied));
        store.backend().append(append.key(format!("key-{}", numbers[0]))).await.unwrap();
    }
}

pub async fn stored(store: &Store) -> Vec<StoredEvent> {
    let mut read = Read::new(Query::all().with_system());
    let mut events = Vec::new();
    loop {
        let page = store.backend().read(&read).await.unwrap();
        events.extend(page.events.iter().map(|event| event.to_stored()));
        read.advance(&page);
        if !page.more {
            return events;
        }
    }
}

async fn leaves(store: &Store) -> Vec<auditor::Hash> {
    stored(store).await.iter().map(auditor::leaf_hash).collect()
}

async fn fill(store: &Store, events: Vec<StoredEvent>) {
    store.backend().replicate(Replica { after: Checkpoint::START, events }).await.unwrap();
}

pub async fn memory() -> Store {
    Store::open("memory:").await.unwrap()
}

async fn sealed(count: u64, together: usize) -> (Store, SigningKey, Seal) {
    let (store, key) = (memory().await, SigningKey::generate().unwrap());
    grow(&store, count, together).await;
    let seal = store.seal(&key).await.unwrap();
    (store, key, seal)
}

async fn assert_proves(store: &Store, seal: &Seal, leaves: &[auditor::Hash], position: u64) {
    let proof = store.prove(position, seal).await.unwrap();
    let path: Vec<_> = proof.path.iter().map(|hash| hash.0).collect();
    assert_eq!(path, auditor::path(position as usize - 1, &leaves[..seal.size as usize]));
    assert_eq!(proof.event.position, position);
}

#[tokio::test]
async fn roots_and_paths_are_the_rfcs_at_every_size_up_to_300() {
    let (store, key, empty) = sealed(0, 1).await;
    let mut seals = vec![empty];
    for _ in 0..300 {
        grow(&store, 1, 1).await;
        seals.push(store.seal(&key).await.unwrap());
    }
    let leaves = leaves(&store).await;
    for (size, seal) in (0..).zip(&seals) {
        assert_eq!((seal.size, seal.root.0), (size, auditor::root(&leaves[..size as usize])));
        if size > 0 {
            assert_proves(&store, seal, &leaves, 1 + size * 7919 % 311 % size).await;
        }
    }
    store.verify_seal(&seals[0]).await.unwrap();
    store.verify_seal(&seals[177]).await.unwrap();
    assert!(auditor::signature_holds(&json!(seals[300])));
}

/// Counts the events that are read.
#[derive(Default)]
struct Counting(Memory, AtomicU64);

#[async_trait::async_trait]
impl Backend for Counting {
    async fn append_chain(&self, chain: Vec<Append>) -> Vec<Result<Receipt>> {
        self.0.append_chain(chain).await
    }
    async fn replicate(&self, replica: Replica) -> Result<Checkpoint> {
        self.0.replicate(replica).await
    }
    async fn read(&self, read: &Read) -> Result<Page> {
        let page = self.0.read(read).await?;
        self.1.fetch_add(page.events.len() as u64, Ordering::Relaxed);
        Ok(page)
    }
    async fn terms(&self, list: &TermList) -> Result<Vec<TermCount>> {
        self.0.terms(list).await
    }
    async fn head(&self) -> Result<Checkpoint> {
        self.0.head().await
    }
    async fn wait(&self, position: u64) -> Result<()> {
        self.0.wait(position).await
    }
    fn cells(&self) -> &dyn Cells {
        self.0.cells()
    }
    fn keys(&self) -> Arc<dyn KeyStore> {
        self.0.keys()
    }
    async fn verify(&self) -> Result<Verification> {
        self.0.verify().await
    }
    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[tokio::test]
async fn sealing_again_and_proving_read_little_and_verifying_reads_everything() {
    let backend = Arc::new(Counting::default());
    let (store, key) = (Store::on(backend.clone()), SigningKey::generate().unwrap());
    let events_read = || backend.1.swap(0, Ordering::Relaxed);
    let mut seals = Vec::new();
    for count in [2047, 1, 1, 4095, 2048, 2100] {
        grow(&store, count, 700).await;
        events_read();
        seals.push(store.seal(&key).await.unwrap());
        assert!(events_read() < count + 2048 + 5);
    }
    let leaves = leaves(&store).await;
    for seal in &seals {
        assert_eq!(seal.root.0, auditor::root(&leaves[..seal.size as usize]));
    }
    for position in [1, 2048, 2049, 8192, 10_240, 10_292] {
        events_read();
        assert_proves(&store, &seals[5], &leaves, position).await;
        assert!(events_read() < 2048 + 52 + 10);
    }
    store.verify_seal(&seals[5]).await.unwrap();
    assert_eq!(events_read(), 10_292);
}

async fn copy_cache(from: &Store, to: &Store, change: fn(&mut [u8])) {
    let cells = from.backend().cells().list(Durability::Disposable, "tree/", "", 99).await.unwrap();
    assert!(!cells.is_empty());
    let writes = cells.into_iter().map(|mut cell| {
        change(&mut cell.value);
        CellWrite::set(cell.key, cell.value, CellGuard::Any)
    });
    to.backend().cells().write(Durability::Disposable, writes.collect()).await.unwrap();
}

#[tokio::test]
async fn a_cache_that_is_foreign_or_wrong_changes_no_verdict() {
    let (store, key, seal) = sealed(2100, 500).await;
    let other = memory().await;
    grow(&other, 2100, 500).await;
    copy_cache(&store, &other, |_| ()).await;
    assert_eq!(other.seal(&key).await.unwrap().root.0, auditor::root(&leaves(&other).await));

    let (edited, mut events) = (memory().await, stored(&store).await);
    events[5].given.data = "0".into();
    fill(&edited, events).await;
    copy_cache(&store, &edited, |_| ()).await;
    assert!(edited.verify_seal(&seal).await.is_err());
    assert!(edited.prove(6, &seal).await.is_err());

    copy_cache(&store, &store, |value| value[0] ^= 1).await;
    store.verify_seal(&seal).await.unwrap();
    assert_proves(&store, &seal, &leaves(&store).await, 2100).await;
}

#[tokio::test]
async fn any_edit_removal_or_reordering_fails_though_every_checksum_is_valid() {
    let (store, _, seal) = sealed(12, 1).await;
    grow(&store, 2, 1).await;
    let changes: [fn(&mut Vec<StoredEvent>); 19] = [
        |_| (),
        |events| events[5].given.data = r#"{"n":5}"#.into(),
        |events| events[5].given.metadata = "{}".into(),
        |events| events[5].given.stream = "order-9".into(),
        |events| events[5].given.event_type = "Voided".into(),
        |events| events[5].given.content_type = "application/x+json".into(),
        |events| events[5].given.schema_version = 2,
        |events| events[5].given.id = Some(Uuid::nil()),
        |events| events[0].given.tags.reverse(),
        |events| events[2].given.occurred_at = None,
        |events| events[0].recorded_at = Timestamp::from_micros(0),
        |events| events[1].mark = Mark(1),
        |events| events[5].key = None,
        |events| events[5].redacted = true,
        |events| {
            events[5]
                .given
                .personal
                .push(PersonalField { pointer: "/n".into(), subject: "s".into() })
        },
        |events| events[4].given.data = "[]".into(),
        |events| drop(events.remove(5)),
        |events| events.truncate(11),
        |events| {
            (events[5].given, events[6].given) = (events[6].given.clone(), events[5].given.clone())
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut events = stored(&store).await;
        change(&mut events);
        for index in 0..events.len() {
            let stream = &events[index].given.stream;
            let version =
                events[..=index].iter().filter(|event| event.given.stream == *stream).count();
            (events[index].position, events[index].version) = (index as u64 + 1, version as u64);
        }
        let folder = tempfile::tempdir().unwrap();
        let altered = Store::open(folder.path()).await.unwrap();
        fill(&altered, events).await;
        assert_eq!(altered.verify().await.unwrap().damage, [""; 0]);
        assert_eq!(altered.verify_seal(&seal).await.is_ok(), number == 0, "change {number}");
        assert_eq!(altered.prove(9, &seal).await.is_ok(), number == 0, "change {number}");
    }
}

/// `value` with one of its numbers or texts changed, in every way.
fn each_alteration(value: &Value) -> Vec<Value> {
    let children: Vec<String> = match value {
        Value::Number(number) => {
            return vec![json!(number.as_u64().unwrap() + 1), json!(0), json!(u64::MAX)];
        }
        Value::String(text) => {
            let first = if text.starts_with('1') { '2' } else { '1' };
            return vec![json!(format!("{first}{}", text.get(1..).unwrap_or_default()))];
        }
        Value::Array(items) => (0..items.len()).map(|index| format!("/{index}")).collect(),
        Value::Object(fields) => fields.keys().map(|name| format!("/{name}")).collect(),
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for pointer in children {
        for changed in each_alteration(value.pointer(&pointer).unwrap()) {
            all.push(value.clone());
            *all.last_mut().unwrap().pointer_mut(&pointer).unwrap() = changed;
        }
    }
    all
}

#[tokio::test]
async fn a_proof_is_checked_without_a_store_and_no_part_of_it_can_be_changed() {
    let (store, key, seal) = sealed(7, 1).await;
    let holds = |proof: &Value| {
        let proof = Proof::from_json(format!("{proof:#}").as_bytes());
        proof.is_ok_and(|proof| proof.verify(&key.public_key()).is_ok())
    };
    for position in [1, 4, 7] {
        let proof = store.prove(position, &seal).await.unwrap();
        assert!(holds(&json!(proof)));
        each_alteration(&json!(proof))
            .iter()
            .for_each(|altered| assert!(!holds(altered), "{altered}"));

        let stranger = SigningKey::generate().unwrap().public_key();
        assert!(proof.verify(&stranger).unwrap_err().to_string().contains("carries the key"));
        let mut longer = proof.clone();
        longer.path.push(seal.root);
        assert!(!holds(&json!(longer)));
        let bare = proof.without_data().unwrap();
        assert!(holds(&json!(bare)) && matches!(bare.event.data, Content::Sha256(_)));
    }
    let mut joined = store.prove(1, &seal).await.unwrap();
    joined.event.tags = vec![joined.event.tags.join("\n")];
    assert!(!holds(&json!(joined)));
    for position in [0, 8] {
        let error = store.prove(position, &seal).await.unwrap_err();
        assert!(error.to_string().contains("not among the 7 events"));
    }
    let newer = Seal::from_json(br#"{"format":2}"#).unwrap_err();
    assert!(newer.to_string().contains("has format 2"));
}
