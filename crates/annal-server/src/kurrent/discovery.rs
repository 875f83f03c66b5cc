//! Gossip and the list of methods, which clients ask for before they send credentials.

use axum::{extract::Request, response::Response};

use super::{Answer, Status, grpc, status::Code, values, wire};
use crate::{Need, Route};

/// The release of KurrentDB whose calls these are. Clients choose among calls by it.
const VERSION: &str = "26.0.0";
const LEADER: i32 = 8;

pub(super) fn routes() -> Vec<Route> {
    let features_path = "/event_store.client.server_features.ServerFeatures/GetSupportedMethods";
    let projections = async || {
        let advice = "Annal runs no JavaScript projections. $ce-CATEGORY, $et-TYPE and $streams \
                      need none; for the rest, use a subscription or one of Annal's projections";
        Status::new(Code::Unimplemented, advice)
    };
    vec![
        Route::post("/event_store.client.gossip.Gossip/Read", Need::Nothing, gossip),
        Route::post(features_path, Need::Nothing, features),
        Route::post(
            "/event_store.client.projections.Projections/{method}",
            Need::Nothing,
            projections,
        ),
    ]
}

/// Every server can write, so each is its own leader, at the address by which it was reached.
async fn gossip(request: Request) -> Answer<Response> {
    let address = request.uri().authority().ok_or_else(|| Status::missing(":authority"))?;
    let usual_port = if request.uri().scheme_str() == Some("https") { 443 } else { 80 };
    let port = address.port_u16().unwrap_or(usual_port).into();
    let node = wire::Node {
        id: Some(values::id(values::id_for(address.as_str()), false)),
        time: values::ticks(values::now()),
        state: LEADER,
        is_alive: true,
        endpoint: Some(wire::Endpoint { host: address.host().to_owned(), port }),
    };
    grpc::reply(&wire::Cluster { nodes: vec![node] })
}

async fn features() -> Answer<Response> {
    let describe = |route: Route| {
        let path = route.path.to_ascii_lowercase();
        let (service, name) = path.trim_start_matches('/').split_once('/')?;
        let is_persistent = service.ends_with("persistentsubscriptions");
        let features = if is_persistent { vec!["stream".into(), "all".into()] } else { Vec::new() };
        Some(wire::Method { name: name.into(), service: service.into(), features })
    };
    let methods = super::methods().into_iter().filter_map(describe).collect();
    grpc::reply(&wire::Methods { methods, version: VERSION.into() })
}
