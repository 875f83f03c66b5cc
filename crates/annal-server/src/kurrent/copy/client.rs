//! Just enough of a client to read another server's `$all`.

use std::time::Duration;

use annal::{Error, Problem, Result};
use annal_remote::http::{root_cause, system_authorities, tls};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Request, Response,
    body::Incoming,
    header::{AUTHORIZATION, CONTENT_TYPE, TE},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::timeout;

use crate::kurrent::{grpc, status::Code, values, wire};

const SCHEMES: [&str; 4] = ["kurrentdb", "kurrent", "kdb", "esdb"];
const USUAL_PORT: &str = ":2113";
const PATIENCE: Duration = Duration::from_secs(60);
/// The largest event that a server can be set up to hold, with its names.
const MESSAGE_BYTES: usize = 17 << 20;

/// What follows the scheme, if `url` is a connection string.
pub(super) fn after_scheme(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    SCHEMES.contains(&scheme.strip_suffix("+discover").unwrap_or(scheme)).then_some(rest)
}

pub(super) struct Client {
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The first host and port.
    pub address: String,
    is_secure: bool,
    /// Another node may lag, and a copy that ends at its end would lack the last events.
    requires_leader: bool,
    authorization: Option<String>,
}

impl Client {
    /// No message repeats `url`, which may hold a password.
    pub fn new(url: &str) -> Result<Self> {
        let malformed =
            || Error::invalid("from", "is not like kurrentdb://USER:PASSWORD@HOST:2113?tls=true");
        let rest = after_scheme(url).ok_or_else(malformed)?;
        let (authority, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let host = hosts.trim_end_matches('/').split(',').next().unwrap_or_default();
        let parsed: hyper::http::uri::Authority = host.parse().map_err(|_| malformed())?;
        let address = match parsed.port() {
            Some(_) => host.to_owned(),
            None if parsed.host() == host => format!("{host}{USUAL_PORT}"),
            None => return Err(malformed()),
        };
        let option = |name: &str| {
            let mut pairs = options.split('&').filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let is_off = |name| option(name).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let is_secure = !is_off("tls");
        if is_secure && is_off("tlsVerifyCert") {
            let advice =
                "certificates are always checked; name the server's authority with tlsCaFile";
            return Err(Error::invalid("tlsVerifyCert", advice));
        }
        let trusted = if is_secure { authorities(option("tlsCaFile"))? } else { Vec::new() };
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls(trusted).map_err(Error::unavailable)?);
        let login: Vec<u8> = percent_decode_str(login).collect();
        Ok(Self {
            pool: legacy::Client::builder(TokioExecutor::new())
                .http2_only(true)
                .build(connector.https_or_http().enable_http2().build()),
            address,
            is_secure,
            requires_leader: option("nodePreference")
                .is_none_or(|node| node.eq_ignore_ascii_case("leader")),
            authorization: (!login.is_empty())
                .then(|| format!("Basic {}", BASE64_STANDARD.encode(login))),
        })
    }

    /// Reads `$all` to its end, from the start or from the event at `position`.
    pub async fn read_all(&self, position: Option<wire::Position>) -> Result<Reading<'_>> {
        let start = values::empty_if(position.is_none());
        let options = wire::ReadOptions {
            all: Some(wire::InAll { position, start, ..wire::InAll::default() }),
            count: Some(values::END),
            no_filter: Some(wire::Empty {}),
            id_form: Some(wire::IdForm { halves: Some(wire::Empty {}), text: None }),
            ..wire::ReadOptions::default()
        };
        let mut body = Vec::new();
        grpc::frame(&wire::ReadRequest { options: Some(options) }, &mut body);
        let mut response = self.send(&self.address, body.clone()).await?;
        if let Some(leader) = leader_in(response.headers()) {
            response = self.send(&leader, body).await?;
        }
        let is_complete = self.outcome(response.headers())?;
        Ok(Reading {
            client: self,
            body: response.into_body(),
            buffer: BytesMut::new(),
            is_complete,
        })
    }

    async fn send(&self, address: &str, body: Vec<u8>) -> Result<Response<Incoming>> {
        let scheme = if self.is_secure { "https" } else { "http" };
        let mut request =
            Request::post(format!("{scheme}://{address}/event_store.client.streams.Streams/Read"))
                .header(CONTENT_TYPE, grpc::MEDIA_TYPE)
                .header(TE, "trailers")
                .header("requires-leader", self.requires_leader.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(Full::from(body)).map_err(|cause| failed(address, &cause))?;
        let response = timeout(PATIENCE, self.pool.request(request)).await;
        let response =
            response.map_err(|late| failed(address, &late))?.map_err(|it| failed(address, &it))?;
        if !response.status().is_success() {
            return Err(Error::unavailable(format!("{address} answered {}", response.status())));
        }
        Ok(response)
    }

    /// Whether `headers` end the call well.
    fn outcome(&self, headers: &HeaderMap) -> Result<bool> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let Some(code) = text("grpc-status").filter(|code| *code != "0") else {
            return Ok(headers.contains_key("grpc-status"));
        };
        let cause =
            percent_decode_str(text("grpc-message").unwrap_or_default()).decode_utf8_lossy();
        let message =
            format!("{} refused to read $all (gRPC status {code}): {cause}", self.address);
        let denials = [Code::PermissionDenied, Code::Unauthenticated];
        Err(match denials.iter().any(|denial| code.parse() == Ok(*denial as i32)) {
            true => Error::problem(Problem::Denied, "from", message),
            false => Error::unavailable(message),
        })
    }
}

/// Where a node that is not the leader sends its callers.
fn leader_in(headers: &HeaderMap) -> Option<String> {
    let text = |name| headers.get(name)?.to_str().ok();
    Some(format!("{}:{}", text("leader-endpoint-host")?, text("leader-endpoint-port")?))
}

fn failed(address: &str, error: &dyn std::error::Error) -> Error {
    Error::unavailable(format!("cannot read from {address}: {}", root_cause(error)))
}

pub(super) struct Reading<'a> {
    client: &'a Client,
    body: Incoming,
    buffer: BytesMut,
    is_complete: bool,
}

impl Reading<'_> {
    pub async fn next(&mut self) -> Result<Option<wire::Recorded>> {
        let client = self.client;
        loop {
            while let Some(reply) =
                grpc::unframe::<wire::ReadReply>(&mut self.buffer, MESSAGE_BYTES)?
            {
                if let Some(event) = reply.event.and_then(|resolved| resolved.event) {
                    return Ok(Some(event));
                }
            }
            let frame = timeout(PATIENCE, self.body.frame())
                .await
                .map_err(|it| failed(&client.address, &it))?;
            match frame
                .transpose()
                .map_err(|it| failed(&client.address, &it))?
                .map(|it| it.into_data())
            {
                Some(Ok(piece)) => self.buffer.extend_from_slice(&piece),
                Some(Err(last)) => {
                    self.is_complete = client.outcome(&last.into_trailers().unwrap_or_default())?;
                }
                None if self.is_complete && self.buffer.is_empty() => return Ok(None),
                None => return Err(Error::unavailable(format!("{} broke off", client.address))),
            }
        }
    }
}

fn authorities(file: Option<String>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = file else { return Ok(system_authorities()) };
    CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect)
        .map_err(|cause| Error::invalid("tlsCaFile", format!("cannot read {path} as PEM: {cause}")))
}
