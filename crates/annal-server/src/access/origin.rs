//! Keeping other sites' pages from using a browser's access to the server.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{
        Method,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
};

use crate::{Outcome, Rejection};

/// Refuses a request that another site's page made. Tokens do not make this needless, since a
/// browser adds Basic credentials by itself.
pub(crate) fn check_origin(request: &Request) -> Outcome<()> {
    let header = |name: &str| request.headers().get(name).map(|value| value.as_bytes());
    // Following a link shows the other site nothing, and no GET changes anything.
    let follows_link =
        || request.method() == Method::GET && header("sec-fetch-dest") == Some(b"document");
    let is_allowed = match (header("sec-fetch-site"), request.headers().get(ORIGIN)) {
        // The browser's own word also holds behind a proxy that changes `Host`.
        (Some(b"same-origin" | b"none"), _) | (None, None) => true,
        (Some(_), _) => follows_link(),
        (None, Some(origin)) => {
            let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            origin.zip(host(request)).is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
        }
    };
    is_allowed.ok_or_else(|| {
        Rejection::Forbidden("requests from the pages of other sites are refused".into())
    })
}

/// Refuses a name that anyone could have pointed at this machine, which would make their page the
/// server's own origin.
pub(crate) fn check_host(request: &Request) -> Outcome<()> {
    let authority = host(request).and_then(|host| host.parse::<Authority>().ok());
    let is_loopback = authority.is_some_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    });
    is_loopback.ok_or_else(|| {
        Rejection::Forbidden(
            "until its store has a token, this server answers only as localhost or a loopback \
             address; make one with `annal token create`"
                .into(),
        )
    })
}

fn host(request: &Request) -> Option<&str> {
    let in_target = request.uri().authority().map(Authority::as_str);
    in_target.or_else(|| request.headers().get(HOST)?.to_str().ok())
}
