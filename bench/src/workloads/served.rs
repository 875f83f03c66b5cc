//! `remote-scan` and the `http-append` and `grpc-append` workloads: `annal serve` in a process of its own.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use bench_contract::{Contender, Depth, Digest, Event, Running, Script};
use bench_peers::{KurrentClient, SetUp, UmaDbServer, Writers};
use http_body_util::{BodyExt, Full};
use hyper::{Request, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::append::Shape;
use crate::{
    Bench,
    driver::Annal,
    report::{Row, Unit},
    stores::Stores,
};

/// The `annal` command.
pub fn program() -> Result<std::ffi::OsString> {
    env::var_os("BENCH_ANNAL").context("start this with bench/run")
}

/// How appends reach Annal's server.
#[derive(Clone, Copy)]
pub enum Protocol {
    Json,
    Kurrent,
}

/// It appends as any language would, and reads as a remote store.
pub struct AnnalServer {
    protocol: Protocol,
    writers: Writers,
    pub remote: Annal,
    address: Arc<str>,
    _process: Running,
}

impl AnnalServer {
    pub fn start(folder: &Path, bench: &Bench) -> Result<Self> {
        let mut command = Command::new(program()?);
        command.args(["serve", "--listen", "127.0.0.1:0", "--store"]).arg(folder);
        let mut process = Running(command.stderr(Stdio::piped()).spawn()?);
        let mut log = BufReader::new(process.0.stderr.take().context("no log")?).lines();
        let listening: serde_json::Value =
            serde_json::from_str(&log.next().context("the server did not start")??)?;
        let url = listening.get("url").and_then(|url| url.as_str()?.strip_prefix("http://"));
        let address = url.with_context(|| format!("the server said {listening}"))?.to_owned();
        thread::spawn(|| log.map_while(Result::ok).for_each(|line| eprintln!("{line}")));
        let remote = Annal::open(Path::new(&format!("http://{address}")), bench.runtime.handle())?;
        Ok(Self {
            protocol: Protocol::Json,
            writers: Writers::new(bench.runtime.handle())?,
            remote,
            address: address.into(),
            _process: process,
        })
    }
}

/// The generator's names need no escapes.
fn body_of(events: &[Event]) -> String {
    let written = events.iter().map(|Event { stream, event_type, tag, data, .. }| {
        format!(r#"{{"stream":"{stream}","type":"{event_type}","tags":["{tag}"],"data":{data}}}"#)
    });
    let expected =
        events.iter().filter_map(|it| Some(format!(r#""{}":{}"#, it.stream, it.expected?)));
    let (written, expected) =
        (Vec::from_iter(written).join(","), Vec::from_iter(expected).join(","));
    format!(r#"{{"events":[{written}],"expect":{{{expected}}}}}"#)
}

/// One writer, with a connection of its own.
async fn write(address: &str, script: &[Vec<Event>]) -> Result<()> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    for events in script {
        let request = Request::post("/v1/append")
            .header("host", address)
            .header("content-type", "application/json")
            .body(Full::new(Bytes::from(body_of(events))))?;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let receipt = body.collect().await?.to_bytes();
        ensure!(head.status == 200, "{}", String::from_utf8_lossy(&receipt));
    }
    Ok(())
}

impl Contender for AnnalServer {
    fn name(&self) -> &'static str {
        "annal"
    }

    fn load(&mut self, appends: &Script) -> Result<()> {
        self.remote.load(appends)
    }

    fn finish_load(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn append(&mut self, scripts: &Arc<[Script]>) -> Result<()> {
        let connect = async || match self.protocol {
            Protocol::Json => Ok(None),
            Protocol::Kurrent => KurrentClient::connect(&self.address).await.map(Some),
        };
        self.writers.run(scripts, connect, |grpc, scripts, number| {
            let address = self.address.clone();
            async move {
                let script = scripts.get(number).map(Vec::as_slice).unwrap_or_default();
                match grpc {
                    None => write(&address, script).await,
                    Some(grpc) => grpc.write(script).await,
                }
            }
        })
    }

    fn read(&mut self, streams: &Arc<[String]>, depth: Depth) -> Result<Vec<Digest>> {
        self.remote.read(streams, depth)
    }

    fn scan(&mut self, depth: Depth) -> Result<Digest> {
        self.remote.scan(depth)
    }
}

/// The loaded servers. The first workload that asks for them waits for the load.
fn servers(bench: &mut Bench) -> Result<&mut Stores<AnnalServer>> {
    if bench.servers.is_none() {
        let folder = bench.scratch.join("served");
        fs::create_dir(&folder)?;
        let annal = AnnalServer::start(&folder.join("annal"), bench)?;
        let mut peers: Vec<Box<dyn Contender>> = Vec::new();
        if !bench.options.only_annal {
            let (runtime, writers) = (bench.runtime.handle(), annal.writers.clone());
            peers.push(Box::new(UmaDbServer::start(&folder, runtime, writers)?));
        }
        bench.servers = Some(Stores::filled(annal, peers, bench.generator)?);
    }
    bench.servers.as_mut().context("no servers")
}

pub fn scan(bench: &mut Bench, name: &str) -> Result<Vec<Row>> {
    let sample = bench.options.sample;
    super::scan::compare(servers(bench)?, name, sample)
}

pub fn append(bench: &mut Bench, name: &str, shape: Shape, protocol: Protocol) -> Result<Vec<Row>> {
    let (sample, generator) = (bench.options.sample, bench.generator);
    let servers = servers(bench)?;
    servers.annal.protocol = protocol;
    let mut figures = vec![0.0; servers.all().count()];
    for set_up in SetUp::ALL.into_iter().filter(|&it| shape.writers > 1 || it != SetUp::Apart) {
        servers.annal.writers.choose(set_up);
        let rates = servers
            .rates(sample, |store, unused, steps| shape.sample(store, generator, unused, steps))?;
        let rates = Vec::from_iter(rates.iter().map(|steps| steps * shape.step_events()));
        eprintln!("{name}, {set_up:?}: {rates:.0?}");
        figures.iter_mut().zip(rates).for_each(|(best, rate)| *best = rate.max(*best));
    }
    Ok(vec![servers.row(name, Unit::Rate("events/s"), figures).target(2.0)])
}
