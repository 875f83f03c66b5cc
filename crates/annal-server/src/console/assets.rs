//! The console's files, which are in the binary.

use annal::{Error, Problem};
use axum::{
    http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY},
    response::Response,
};

use crate::{Outcome, api::reply, input::Named};

/// Only these files run, and the browser refuses to turn any text into markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "chart.js" "consumers.js" "dom.js" "event.js" "json.js" "main.js"
    "overview.js" "parts.js" "sql.js" "stream.js" "streams.js" "tail.js"
    "base.css" "controls.css" "data.css" "narrow.css" "icon.svg"
};

pub(super) async fn page() -> Response {
    guarded("text/html; charset=utf-8", include_str!("assets/index.html"))
}

pub(super) async fn file(Named { name }: Named) -> Outcome<Response> {
    let missing = || Error::problem(Problem::NotFound, "path", "the console has no such file");
    let &(_, text) = FILES.iter().find(|(known, _)| *known == name).ok_or_else(missing)?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(guarded(media_type, text))
}

fn guarded(media_type: &'static str, text: &'static str) -> Response {
    reply(media_type, ([(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "no-referrer")], text))
}
