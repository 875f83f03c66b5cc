//! UmaDB's own server, through gRPC. Its client crate needs `protoc` to build, so the few messages
//! are declared here.

use std::{
    collections::HashMap,
    env,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use crate::Writers;
use anyhow::{Context, Result};
use bench_contract::{Contender, Depth, Digest, Event, Running, Script};
use prost::{Message, bytes::Bytes};
use tokio::runtime::Handle;
use tonic::{
    Request,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

#[derive(Message)]
struct StoredEvent {
    #[prost(string, tag = "1")]
    event_type: String,
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct QueryItem {
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
}

#[derive(Message)]
struct Query {
    #[prost(message, repeated, tag = "1")]
    items: Vec<QueryItem>,
}

#[derive(Message)]
struct Condition {
    #[prost(message, optional, tag = "1")]
    fail_if_events_match: Option<Query>,
    #[prost(uint64, optional, tag = "2")]
    after: Option<u64>,
}

#[derive(Message)]
struct AppendRequest {
    #[prost(message, repeated, tag = "1")]
    events: Vec<StoredEvent>,
    #[prost(message, optional, tag = "2")]
    condition: Option<Condition>,
}

#[derive(Message)]
struct AppendResponse {
    #[prost(uint64, tag = "1")]
    position: u64,
}

#[derive(Message)]
struct ReadRequest {
    #[prost(message, optional, tag = "1")]
    query: Option<Query>,
}

/// Only the data is decoded, and it is not copied.
#[derive(Message)]
struct Data {
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

#[derive(Message)]
struct SequencedEvent {
    #[prost(message, optional, tag = "2")]
    event: Option<Data>,
}

#[derive(Message)]
struct ReadResponse {
    #[prost(message, repeated, tag = "1")]
    events: Vec<SequencedEvent>,
}

/// A running `umadb`, with one connection that all writers share, as its own client has.
pub struct UmaDbServer {
    client: Grpc<Channel>,
    runtime: Handle,
    endpoint: Endpoint,
    writers: Writers,
    _process: Running,
}

impl UmaDbServer {
    /// Starts the program that `BENCH_UMADB` names.
    pub fn start(folder: &Path, runtime: &Handle, writers: Writers) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new(env::var_os("BENCH_UMADB").context("use bench/run")?);
        command.args(["--listen", &address.to_string(), "--read-method", "mmap", "--db-path"]);
        let _process = Running(command.arg(folder.join("uma.db")).stdout(Stdio::null()).spawn()?);
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(8 << 20);
        let connect = |_| {
            thread::sleep(Duration::from_millis(50));
            runtime.block_on(endpoint.connect()).ok()
        };
        let channel = (0..200).find_map(connect).context("UmaDB's server did not start")?;
        let client = Grpc::new(channel).max_decoding_message_size(usize::MAX);
        Ok(Self { client, runtime: runtime.clone(), endpoint, writers, _process })
    }

    fn digest(&self, query: Option<Query>, depth: Depth) -> Result<Digest> {
        let mut client = self.client.clone();
        self.runtime.block_on(self.runtime.spawn(async move {
            client.ready().await?;
            let path = PathAndQuery::from_static("/umadb.v1.DCB/Read");
            let codec = ProstCodec::<_, ReadResponse>::default();
            let answer = client.server_streaming(Request::new(ReadRequest { query }), path, codec);
            let (mut batches, mut digest) = (answer.await?.into_inner(), Digest::new(depth));
            while let Some(batch) = batches.message().await? {
                batch.events.iter().flat_map(|it| &it.event).for_each(|it| digest.add(&it.data));
            }
            anyhow::Ok(digest)
        }))?
    }
}

fn query_of<'a>(streams: impl Iterator<Item = &'a String>) -> Query {
    Query { items: streams.map(|stream| QueryItem { tags: vec![stream.clone()] }).collect() }
}

/// One writer. In place of versions it remembers where its last append to each stream ended.
async fn write(mut client: Grpc<Channel>, script: &[Vec<Event>]) -> Result<()> {
    let mut positions = HashMap::new();
    for append in script {
        let guarded: Vec<_> =
            append.iter().filter(|it| it.expected.is_some()).map(|it| &it.stream).collect();
        let condition = (!guarded.is_empty()).then(|| Condition {
            fail_if_events_match: Some(query_of(guarded.iter().copied())),
            after: guarded.iter().filter_map(|stream| positions.get(stream)).max().copied(),
        });
        let stored = |event: &Event| StoredEvent {
            event_type: event.event_type.to_owned(),
            tags: vec![event.stream.clone()],
            data: event.data.clone().into_bytes(),
        };
        let request = AppendRequest { events: append.iter().map(stored).collect(), condition };
        client.ready().await?;
        let path = PathAndQuery::from_static("/umadb.v1.DCB/Append");
        let codec = ProstCodec::<_, AppendResponse>::default();
        let last = client.unary(Request::new(request), path, codec).await?.into_inner().position;
        positions.extend(guarded.into_iter().map(|stream| (stream, last)));
    }
    Ok(())
}

impl Contender for UmaDbServer {
    fn name(&self) -> &'static str {
        "umadb"
    }

    fn load(&mut self, appends: &Script) -> Result<()> {
        self.runtime.block_on(write(self.client.clone(), appends))
    }

    fn finish_load(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn append(&mut self, scripts: &Arc<[Script]>) -> Result<()> {
        let connect = async || Ok(Grpc::new(self.endpoint.connect().await?));
        self.writers.run(scripts, connect, |client, scripts, number| async move {
            write(client, scripts.get(number).map(Vec::as_slice).unwrap_or_default()).await
        })
    }

    fn read(&mut self, streams: &Arc<[String]>, depth: Depth) -> Result<Vec<Digest>> {
        streams.iter().map(|name| self.digest(Some(query_of([name].into_iter())), depth)).collect()
    }

    fn scan(&mut self, depth: Depth) -> Result<Digest> {
        self.digest(None, depth)
    }
}
