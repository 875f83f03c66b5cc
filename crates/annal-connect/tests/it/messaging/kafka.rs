//! Relays and inboxes against librdkafka's mock cluster or, with `ANNAL_TEST_KAFKA=HOST:PORT`, a
//! real one that makes topics on demand.

use annal::cloud_event::Received;
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::{Header, Headers, OwnedHeaders, OwnedMessage},
    mocking::MockCluster,
    producer::{DefaultProducerContext, FutureProducer, FutureRecord},
    types::{RDKafkaApiKey, RDKafkaRespErr},
};

use super::{outages::*, *};

const PATIENCE: Duration = Duration::from_secs(60);

struct Cluster {
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
    brokers: String,
    /// What this test's topics and groups begin with.
    prefix: String,
}

impl Cluster {
    fn start() -> Self {
        match std::env::var("ANNAL_TEST_KAFKA") {
            Ok(brokers) => {
                let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
                Self { mock: None, brokers, prefix: format!("annal-test-{now}.") }
            }
            Err(_) => Self::mock(),
        }
    }

    fn mock() -> Self {
        let mock = MockCluster::new(1).unwrap();
        Self { brokers: mock.bootstrap_servers(), mock: Some(mock), prefix: String::new() }
    }

    fn relay_url(&self) -> String {
        format!("kafka://{}?topic={}{{category}}", self.brokers, self.prefix)
    }

    fn inbox_url(&self) -> String {
        let Self { brokers, prefix, .. } = self;
        format!(
            "kafka://{brokers}?topic={prefix}invoices&group.id={prefix}billing\
             &session.timeout.ms=6000&heartbeat.interval.ms=500"
        )
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.brokers).clone()
    }

    fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let topic = self.prefix.clone() + topic;
        let consumer: BaseConsumer = self.config().set("group.id", "reader").create().unwrap();
        let metadata = consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap();
        let (mut partitions, mut count) = (TopicPartitionList::new(), 0);
        for partition in metadata.topics()[0].partitions() {
            partitions.add_partition_offset(&topic, partition.id(), Offset::Beginning).unwrap();
            count += consumer.fetch_watermarks(&topic, partition.id(), PATIENCE).unwrap().1;
        }
        consumer.assign(&partitions).unwrap();
        (0..count).map(|_| consumer.poll(PATIENCE).unwrap().unwrap().detach()).collect()
    }

    fn received(&self, topic: &str) -> Vec<Value> {
        let parse =
            |record: OwnedMessage| serde_json::from_slice(record.payload().unwrap()).unwrap();
        self.records(topic).into_iter().map(parse).collect()
    }

    async fn send(&self, headers: &[(&str, &str)], bodies: Vec<Vec<u8>>) {
        let producer: FutureProducer =
            self.config().set("enable.idempotence", "true").create().unwrap();
        let topic = self.prefix.clone() + "invoices";
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: Some(*value) })
        });
        let record =
            |body| FutureRecord::to(&topic).key("k").payload(body).headers(headers.clone());
        let sent = bodies.iter().map(|body| producer.send_result(record(body)).ok().unwrap());
        for delivery in Vec::from_iter(sent) {
            delivery.await.unwrap().unwrap();
        }
    }
}

impl System for Cluster {
    async fn stop(&mut self) -> bool {
        self.mock.as_ref().map(|mock| mock.broker_down(1).unwrap()).is_some()
    }

    async fn resume(&mut self) {
        self.mock.as_ref().unwrap().broker_up(1).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_survives_the_clusters_outage_and_its_own_death() {
    relay_if_child().await;
    let mut cluster = Cluster::start();
    let url = cluster.relay_url();
    relay_survives(&mut cluster, &url, async |cluster| cluster.received("order")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_survives_the_clusters_outage_and_its_own_death() {
    receive_if_child().await;
    let mut cluster = Cluster::start();
    let url = cluster.inbox_url();
    inbox_survives(&mut cluster, &url, async |cluster, bodies| cluster.send(&[], bodies).await)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_category_has_its_topic_and_what_cannot_go_holds_back_only_its_stream() {
    let cluster = Cluster::start();
    let large = NewEvent::new("order-2", "Scanned", vec![0; 1 << 20]).content_type("image/bmp");
    let events = [placed("order-2"), large, placed("order-2"), placed("cart-1"), placed("käse-1")];
    let store = store_with(events).await;
    let relay = relay().start(&store, destination(&cluster.relay_url())).await.unwrap();
    relay.catch_up().await.unwrap();

    assert_eq!(places(&cluster.received("order")), ["order-2/1"]);
    let cart = cluster.records("cart").remove(0);
    let header = cart.headers().unwrap().get_as::<str>(0).unwrap();
    assert_eq!(cart.key(), Some(&b"cart-1"[..]));
    assert_eq!((header.key, header.value), ("content-type", Some("application/cloudevents+json")));
    let parked = store.consumers().parked("out").await.unwrap();
    let has = |words| parked.iter().any(|parked| parked.cause.contains(words));
    assert!(parked.len() == 2 && has("max.message.bytes") && has("a topic's name"), "{parked:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_topic_and_rejected_batches_are_waited_out_with_no_gap() {
    let cluster = Cluster::mock();
    let mock = cluster.mock.as_ref().unwrap();
    mock.create_topic("order", 1, 1).unwrap();
    mock.topic_error("order", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        .unwrap();
    let store = store_with(vec![placed("order-1"); 300]).await;
    // A real broker refuses a batch that follows a gap. The mock does not, so it gets one at a time.
    let small_batches =
        destination(&(cluster.relay_url() + "&batch.num.messages=10&max.in.flight=1"));
    let relay = relay().attempts(1).start(&store, small_batches).await.unwrap();
    error_with(&store, "TopicAuthorizationFailed").await;

    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
    ];
    mock.request_errors(RDKafkaApiKey::Produce, &errors);
    mock.topic_error("order", RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    relay.catch_up().await.unwrap();
    let (mut firsts, mut seen) =
        (places(&cluster.received("order")), std::collections::HashSet::new());
    firsts.retain(|place| seen.insert(place.clone()));
    assert_eq!(firsts, Vec::from_iter((1..=300).map(|version| format!("order-1/{version}"))));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_reads_headers_translates_a_change_feed_and_leaves_its_offset_with_the_group() {
    let cluster = Cluster::start();
    let headers =
        [("ce_specversion", "1.0"), ("ce_source", "/a"), ("ce_id", "1"), ("ce_type", "Noted")];
    cluster.send(&headers, vec![b"7.0".to_vec()]).await;
    let rows = [r#"{"lsn":5,"after":{"id":41}}"#, r#"{"lsn":5,"after":{"id":41}}"#, "{}"];
    cluster.send(&[], rows.map(Vec::from).to_vec()).await;

    let inbox = Inbox::new("billing", &cluster.inbox_url()).unwrap().translate(|message| {
        if !message.headers.is_empty() {
            return Ok(message.cloud_events()?);
        }
        let change: Value = serde_json::from_slice(&message.body)?;
        let id = change["lsn"].as_u64().ok_or("it has no lsn")?.to_string();
        let stream = format!("customer-{}", change["after"]["id"]);
        let event = NewEvent::new(stream, "Changed", change["after"].to_string());
        Ok(vec![Received { source: "crm".into(), id, event }])
    });
    let store = Store::open("memory:").await.unwrap();
    let running = inbox.start(&store);
    eventually(async || store.head().await.unwrap().position == 3).await;
    running.shutdown().await;

    let found = stored(&store, Query::all()).await.into_iter().map(|it| [it.0, it.1]);
    assert_eq!(Vec::from_iter(found), [["/a", "7.0"], ["customer-41", r#"{"id":41}"#]]);
    let (_, data, metadata) = stored(&store, Query::stream("$inbox-billing")).await.remove(0);
    assert!(data.contains("it has no lsn") && metadata["origin"].to_string().contains("offset 3"));

    let group = cluster.prefix.clone() + "billing";
    let member: BaseConsumer = cluster.config().set("group.id", group).create().unwrap();
    let (record, mut partition) =
        (cluster.records("invoices").remove(0), TopicPartitionList::new());
    partition.add_partition(record.topic(), record.partition());
    let committed = member.committed_offsets(partition, PATIENCE).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Offset(4));
}

/// A produce request of version 3 for a record whose one header is named by the byte 0xff. The
/// client cannot write such a name, and neither it nor the mock checks the batch's checksum.
fn request_with_garbled_header(topic: &str, body: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
    // A length from 64 to 8,191.
    let varint = |length: usize| [(length << 1) as u8 | 0x80, (length >> 6) as u8];
    let record = [&[0, 0, 0, 1][..], &varint(body.len()), body, &[2, 2, 0xff, 0]].concat();
    let (one, no_producer) = (&1_u32.to_be_bytes()[..], [0xff; 14]);
    let batch = [&[0, 0, 0, 0, 2][..], &[0; 26], &no_producer, one, &varint(record.len()), &record];
    let records = sized(&[&[0; 8][..], &sized(&batch.concat())].concat());
    let head = [0, 0, 0, 3, 0, 0, 0, 1, 0, 1, b't', 0xff, 0xff, 0, 1, 0, 0, 0x10, 0];
    let name = [0, topic.len() as u8];
    sized(&[&head[..], one, &name, topic.as_bytes(), one, &[0; 4], &records].concat())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_whose_name_is_not_text_does_not_end_an_inbox() {
    let cluster = Cluster::mock();
    cluster.mock.as_ref().unwrap().create_topic("invoices", 1, 1).unwrap();
    let mut broker = std::net::TcpStream::connect(&cluster.brokers).unwrap();
    let request = request_with_garbled_header("invoices", &invoice("/billing", 7));
    std::io::Write::write_all(&mut broker, &request).unwrap();

    let store = Store::open("memory:").await.unwrap();
    let _running = Inbox::new("billing", &cluster.inbox_url()).unwrap().start(&store);
    eventually(async || store.head().await.unwrap().position == 1).await;
    assert_eq!(stored(&store, Query::all()).await[0].1, "7");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_is_laid_on_its_own_event_when_a_filter_has_thinned_the_batch() {
    let cluster = Cluster::mock();
    let store = store_with(["order-1", "order-2", "no topic-3", "order-4"].map(placed)).await;
    let relay = relay().filter(|event| event.position() > 2);
    relay.start(&store, destination(&cluster.relay_url())).await.unwrap().catch_up().await.unwrap();
    let parked = store.consumers().parked("out").await.unwrap();
    assert_eq!(Vec::from_iter(parked.iter().map(|it| it.event.position)), [3]);
    assert_eq!(places(&cluster.received("order")), ["order-4/1"]);
}
