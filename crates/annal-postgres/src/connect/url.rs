//! A URL's settings, as libpq reads them. No message here repeats a value, which may be part of a
//! password that was not percent-encoded.

use std::{collections::HashMap, env, path::PathBuf};

use annal_core::{Error, Result};
use percent_encoding::percent_decode_str;

/// Each setting, with the variable that gives it when the URL does not.
const KNOWN: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    // Annal's own.
    ("schema", ""),
    ("pool_size", ""),
    ("reconnect_timeout", ""),
    ("notifications", ""),
];

/// Variables with which libpq checks more than Annal would.
const UNSUPPORTED: &[&str] =
    &["PGREQUIRESSL", "PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRLDIR", "PGSSLCERTMODE"];

pub(crate) struct Settings(HashMap<String, String>);

pub(super) fn malformed(message: impl std::fmt::Display) -> Error {
    Error::invalid("URL", message)
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self> {
        Self::of_url_and(url, |variable| env::var(variable).ok())
    }

    fn of_url_and(url: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<Self> {
        if let Some(&variable) = UNSUPPORTED.iter().find(|variable| value_of(variable).is_some()) {
            return Err(Error::invalid(variable, "is set, and is not supported"));
        }
        let mut settings = Self::of_url(url)?;
        for (name, variable) in KNOWN.iter().filter(|(_, variable)| !variable.is_empty()) {
            if let Some(value) = value_of(variable) {
                settings.0.entry((*name).into()).or_insert(value);
            }
        }
        if settings.get("service").is_some() {
            return Err(malformed("service files are not supported; put the settings in the URL"));
        }
        settings.choice("gssencmode", &["disable", "prefer"])?;
        Ok(settings)
    }

    fn of_url(url: &str) -> Result<Self> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| malformed("must begin with postgres://"))?;
        let (login, rest) = match rest.split_once('@') {
            Some((login, rest)) if !login.contains('/') => (login, rest),
            _ => ("", rest),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let cuts_password = login.split_once('?').is_some_and(|(_, it)| it.contains("password="));
        if place.contains('@') || cuts_password {
            return Err(malformed("write '@' as %40 and '/' as %2F in a password or a name"));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (servers, dbname) = place.split_once('/').unwrap_or((place, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) =
            servers.split(',').map(host_and_port).collect::<Result<_>>()?;

        let mut settings = HashMap::new();
        let (host, port) = (hosts.join(","), ports.join(","));
        let parts = [user, password, &host, &port, dbname];
        for (name, part) in ["user", "password", "host", "port", "dbname"].into_iter().zip(parts) {
            if !part.is_empty() {
                settings.insert(name.to_owned(), decode(part)?);
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let pair = if pair == "ssl=true" { "sslmode=require" } else { pair };
            let (name, value) =
                pair.split_once('=').ok_or_else(|| malformed("a parameter has no '='"))?;
            let name = decode(name)?;
            if KNOWN.iter().all(|(known, _)| *known != name) {
                let shown = if query.contains('@') { "one of them" } else { &name };
                return Err(malformed(format!("has a parameter that is not supported: {shown}")));
            }
            settings.insert(name, decode(value)?);
        }
        Ok(Self(settings))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|values| values.split(',').collect()).unwrap_or_default()
    }

    pub fn number(&self, name: &str, default: u32) -> Result<u32> {
        let parsed = self.get(name).map_or(Ok(default), |value| value.trim().parse());
        parsed.map_err(|_| malformed(format!("{name} must be a whole number")))
    }

    /// Which of `choices` it is. The first is the default, for which an empty value does not stand.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.0.get(name).map(String::as_str);
        let chosen = choices.iter().find(|choice| given.is_none_or(|it| it == **choice));
        chosen
            .copied()
            .ok_or_else(|| malformed(format!("{name} must be {}", choices.join(", or "))))
    }

    /// The file that a setting names, or else the one at `default` in the home folder if it exists.
    pub fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(env::home_dir()?.join(default)).filter(|path| path.exists());
        self.get(name).map(PathBuf::from).or_else(default)
    }
}

fn host_and_port(server: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let parts = bracketed.split_once("]:").or(bracketed.strip_suffix(']').map(|host| (host, "")));
    parts.ok_or_else(|| malformed("an IPv6 address must end with ']'"))
}

fn decode(text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(plain) if text.split('%').skip(1).all(is_escape) && !plain.contains('\0') => {
            Ok(plain.into_owned())
        }
        _ => Err(malformed("has a '%' that does not encode text; write '%' itself as %25")),
    }
}

/// The password on the first line of a password file that fits a host, port, database and user.
pub(super) fn password_in(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut letters) = (vec![String::new()], line.chars());
        while let Some(letter) = letters.next() {
            match letter {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.push(letters.next().unwrap_or(letter)),
                _ => fields.last_mut()?.push(letter),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| fits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_apart_as_libpq_does() {
        let cases = [
            ("postgresql://", ""),
            (
                "postgres://a%40b:p%3A+w@h:1/d%2Fb",
                "dbname=d/b host=h password=p:+w port=1 user=a@b",
            ),
            ("postgres://a:1,[::1],[::2]:3/d", "dbname=d host=a,::1,::2 port=1,,3"),
            ("postgres://%2Frun%2Fpg/d?user=a@b", "dbname=d host=/run/pg user=a@b"),
            ("postgres://a/d?host=b&dbname=e&ssl=true", "dbname=e host=b sslmode=require"),
        ];
        for (url, expected) in cases {
            let settings = Settings::of_url(url).unwrap().0;
            let mut found: Vec<_> =
                settings.iter().map(|(name, it)| format!("{name}={it}")).collect();
            found.sort();
            assert_eq!(found.join(" "), expected);
        }
    }

    #[test]
    fn a_password_that_breaks_the_url_is_not_repeated() {
        for password in ["a@secret", "1/secret", "secret%", "secret%ff", "1/?secret=", "1/?secret"]
        {
            let error = Settings::of_url(&format!("postgres://u:{password}@h/d")).err().unwrap();
            assert!(!error.to_string().contains("secret"), "{error}");
        }
        // Its end would be taken for the host.
        assert!(Settings::of_url("postgres://h:1?user=u&password=a@secret").is_err());
    }

    #[test]
    fn a_variable_that_asks_for_a_check_is_not_passed_over() {
        let value_of = |variable: &str| (variable == "PGREQUIRESSL").then(|| "1".to_owned());
        let error = Settings::of_url_and("postgres://h/d", value_of).err().unwrap();
        assert!(error.to_string().contains("PGREQUIRESSL"), "{error}");
    }

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let file = "#h:1:d:u:no\r\nh:2:*:*:no\r\nh:1\r\n*:1:d:u:a\\:b\\\\\r\n*:*:*:*:any\r\n";
        assert_eq!(password_in(file, ["h", "1", "d", "u"]).unwrap(), "a:b\\");
        assert_eq!(password_in(file, ["h", "1", "d", "v"]).unwrap(), "any");
    }
}
