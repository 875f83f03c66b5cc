use annal::{Codec, schema::Cause, testkit::Samples};
use prost::Message;

use super::*;

const PROTOBUF: &str = "application/protobuf";

struct Protobuf;

impl<T: Message + Default> Codec<T> for Protobuf {
    const CONTENT_TYPE: &str = PROTOBUF;

    fn encode(message: &T) -> Result<Vec<u8>, Cause> {
        Ok(message.encode_to_vec())
    }

    fn decode(data: &[u8]) -> Result<T, Cause> {
        Ok(T::decode(data)?)
    }

    fn unknown_fields(message: &T, data: &[u8]) -> Vec<String> {
        Vec::from_iter((message.encoded_len() < data.len()).then(|| "(unnamed)".to_owned()))
    }
}

#[derive(Clone, PartialEq, Event, Message)]
#[event(codec = Protobuf, version = 2)]
struct Weighed {
    #[prost(uint64, tag = "1")]
    grams: u64,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
struct Tared {}

#[derive(Debug, PartialEq, Event)]
#[event(codec = Protobuf, upcasters = once_json)]
enum ScaleEvent {
    #[event(version = 2)]
    Weighed(Weighed),
    Tared(Tared),
}

fn once_json() -> Upcasters {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Weighed")]
    struct WeighedV1 {
        kilos: u64,
    }
    Upcasters::new().typed(|old: WeighedV1| Ok(Weighed { grams: old.kilos * 1000 }))
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Scale(u64);

impl Aggregate for Scale {
    type Event = ScaleEvent;
    const CATEGORY: &str = "payment";

    fn apply(&mut self, event: &ScaleEvent) {
        match event {
            ScaleEvent::Weighed(Weighed { grams }) => self.0 += grams,
            ScaleEvent::Tared(_) => self.0 = 0,
        }
    }
}

fn weighed(grams: u64) -> ScaleEvent {
    ScaleEvent::Weighed(Weighed { grams })
}

fn bytes(data: &[u8], content_type: &'static str) -> NewEvent {
    NewEvent { data: data.into(), ..raw("Weighed", 2, "") }.content_type(content_type)
}

#[tokio::test]
async fn an_aggregate_writes_protobuf_and_still_reads_its_json_past() -> Result<()> {
    let store = holding([raw("Weighed", 1, r#"{"kilos":2}"#)]).await;
    let scales = store.aggregate::<Scale>();
    assert_eq!(scales.decide(1, |_| Ok(vec![weighed(150)])).await?.state.0, 2150);
    scales.decide(1, |_| Ok(vec![ScaleEvent::Tared(Tared {})])).await?;

    // Field 1 as a varint, and 150 in two groups of seven bits.
    let stored = store.read(Query::all()).collect().await?;
    assert_eq!(stored[1].given, bytes(&[0x08, 0x96, 0x01], PROTOBUF));
    let events = read::<ScaleEvent>(&store, Query::all()).await?;
    assert_eq!(events, [weighed(2000), weighed(150), ScaleEvent::Tared(Tared {})]);
    Ok(())
}

#[tokio::test]
async fn bytes_of_another_kind_or_with_more_in_them_are_not_taken_for_the_message() {
    for (event, expected) in [
        (bytes(&[0x08, 0x01, 0x10, 0x02], PROTOBUF), "unknown field"),
        (bytes(&[0x08], PROTOBUF), "Weighed: failed to decode"),
        (bytes(&[0x08, 0x01], "avro/binary"), "is stored as avro/binary"),
    ] {
        let cause = why_unreadable::<ScaleEvent>(event).await;
        assert!(cause.contains(expected), "{cause}");
    }
    let unlabelled = read_one::<ScaleEvent>(bytes(&[0x08, 0x01], "application/octet-stream"));
    assert_eq!(unlabelled.await.unwrap(), [weighed(1)]);
}

#[tokio::test]
async fn one_variant_can_have_a_codec_of_its_own() -> Result<()> {
    #[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
    enum Mixed {
        #[event(codec = Protobuf)]
        Tared(Tared),
        Named {
            name: String,
        },
    }
    let events = [Mixed::Tared(Tared {}), Mixed::Named { name: "a".into() }];
    let stored = events.each_ref().map(|event| annal::encode("a", event).unwrap());
    assert_eq!(stored.each_ref().map(|it| &*it.content_type), [PROTOBUF, "application/json"]);
    assert_eq!(read::<Mixed>(&holding(stored).await, Query::all()).await?, events);
    Ok(())
}

#[test]
fn samples_hold_the_bytes() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let samples = Samples::<Weighed>::in_folder(folder.path()).example(Weighed { grams: 150 });
    samples.record()?;
    assert_eq!(std::fs::read(folder.path().join("Weighed.v2.bin")).unwrap(), [0x08, 0x96, 0x01]);
    samples.check()
}
