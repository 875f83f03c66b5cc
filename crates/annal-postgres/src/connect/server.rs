//! The servers that a URL lists, each with how to log in to it.

use std::{fs, path::Path, time::Duration};

use annal_core::Result;
use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslNegotiation},
};

use super::url::{Settings, malformed, password_in};

pub(super) struct Server {
    /// Its host and port, for messages.
    pub name: String,
    pub config: Config,
    pub is_socket: bool,
}

pub(super) fn list(settings: &Settings) -> Result<Vec<Server>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| settings.list(name));
    let count = hosts.len().max(addresses.len()).max(1);
    let fits = |list: &[&str]| list.is_empty() || list.len() == count;
    if !(fits(&hosts) && fits(&addresses) && (ports.len() == 1 || fits(&ports))) {
        return Err(malformed("lists different numbers of hosts, addresses and ports"));
    }
    let user = match settings.get("user") {
        Some(user) => user.to_owned(),
        None => whoami::username().map_err(|_| malformed("needs a user"))?,
    };
    let dbname = settings.get("dbname").unwrap_or(&user);
    let mut shared = shared(settings)?;
    shared.user(&user).dbname(dbname);
    let passwords = settings.file("passfile", ".pgpass").and_then(|path| private_text(&path));
    let default_socket = ["/var/run/postgresql"].into_iter().find(|path| Path::new(path).is_dir());

    let server = |index: usize| {
        let given = |part: &&&str| !part.is_empty();
        let address = addresses.get(index).filter(given).copied();
        let host = hosts.get(index).filter(given).copied().or(address);
        let port = ports.get(index).or(ports.first()).filter(given).unwrap_or(&"5432");
        let wanted = [host.unwrap_or("localhost"), port, dbname, &user];
        let host = host.or(default_socket).unwrap_or("/tmp");

        let mut config = shared.clone();
        config.host(host).port(port.parse().map_err(|_| malformed("a port is not a number"))?);
        if let Some(address) = address {
            config.hostaddr(address.parse().map_err(|_| malformed("hostaddr is not an address"))?);
        }
        let on_file = || password_in(passwords.as_deref()?, wanted);
        if let Some(password) = settings.get("password").map(str::to_owned).or_else(on_file) {
            config.password(password);
        }
        let is_socket = host.starts_with('/') && address.is_none();
        Ok(Server { name: format!("{host}:{port}"), config, is_socket })
    };
    (0..count).map(server).collect()
}

/// Unlike libpq's, the defaults notice a vanished machine in seconds, which a failover needs.
fn shared(settings: &Settings) -> Result<Config> {
    let mut config = Config::new();
    let name = settings.get("application_name").or(settings.get("fallback_application_name"));
    config.application_name(name.unwrap_or("annal"));
    if let Some(options) = settings.get("options") {
        config.options(options);
    }
    let positive = |name, default| settings.number(name, default).map(|it| (it > 0).then_some(it));
    config.keepalives(positive("keepalives", 1)?.is_some());
    if let Some(seconds) = positive("keepalives_idle", 5)? {
        config.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive("keepalives_interval", 2)? {
        config.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive("keepalives_count", 5)? {
        config.keepalives_retries(count);
    }
    if let Some(millis) = positive("tcp_user_timeout", 15_000)? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    match settings.choice("channel_binding", &["prefer", "require", "disable"])? {
        "require" => config.channel_binding(ChannelBinding::Require),
        "disable" => config.channel_binding(ChannelBinding::Disable),
        _ => config.channel_binding(ChannelBinding::Prefer),
    };
    if settings.choice("sslnegotiation", &["postgres", "direct"])? == "direct" {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(config)
}

/// Like libpq, this passes over a password file that others can read.
fn private_text(path: &Path) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).ok()?) & 0o077 != 0 {
        tracing::warn!("{} is ignored, because others have access to it", path.display());
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
