//! A store's schema, and the migrations that make it.

use std::fmt;

use annal_core::{Error, Problem, Result, limits};
use tokio_postgres::{Client, types::Type};

use crate::{connect::Settings, database::Database, fault::Outcome};

const NAME_BYTES: usize = 40;

/// A plan made while a table is empty would otherwise be kept when it is large.
const PINNED_PLANS: &str = "SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan";

/// The comment on an SQL projection's schema, which a rebuild drops with all that is in it.
pub(crate) const PROJECTIONS_OWN: &str = "The tables of an Annal projection";

/// A schema's name, which prints quoted.
#[derive(Clone)]
pub(crate) struct Schema(String);

/// What a schema can hold. Each part has its own versions, and is installed when first opened.
#[derive(Clone, Copy)]
pub struct Part {
    name: &'static str,
    /// Only ever added to: the nth leads to version n.
    migrations: &'static [fn() -> String],
    /// What an application needs, each to stand between GRANT and TO.
    rights: &'static [&'static str],
}

impl Part {
    /// The log, the cells and the keys.
    pub const STORE: Self = Self {
        name: "store",
        migrations: &[first_store],
        rights: &[
            "SELECT ON {schema}.store_migrations, {schema}.events",
            "SELECT, INSERT ON {schema}.log, {schema}.terms, {schema}.abandoned",
            "SELECT, INSERT, UPDATE, DELETE ON {schema}.cells, {schema}.keys, {schema}.disposable",
            "UPDATE ON {schema}.cells_revision, {schema}.keys_revision",
        ],
    };

    /// The catalogue of read models.
    pub const SINK: Self = Self {
        name: "sink",
        migrations: &[|| include_str!("sql/sink.sql").into()],
        rights: &[
            "CREATE ON SCHEMA {schema}",
            "SELECT ON {schema}.sink_migrations, {schema}.sink",
            "SELECT, INSERT, UPDATE, DELETE ON {schema}.generations",
        ],
    };

    /// The outbox.
    pub const OUTBOX: Self = Self {
        name: "outbox",
        migrations: &[|| include_str!("sql/outbox.sql").into()],
        rights: &[
            "SELECT ON {schema}.outbox_migrations",
            "SELECT, INSERT, UPDATE, DELETE ON {schema}.outbox",
        ],
    };

    /// `store`, `sink` or `outbox`.
    pub fn name(self) -> &'static str {
        self.name
    }
}

/// One transaction that takes `parts` from version `from` to the newest, in the schema that `url`
/// names, and lets `role` use them. It connects to nothing.
pub fn migrations(url: &str, parts: &[Part], from: usize, role: Option<&str>) -> Result<String> {
    let schema = Schema::of(&Settings::parse(url)?)?;
    let mut script = "BEGIN;\n".to_owned();
    for &part in parts {
        script += &schema.script(part, from);
        let Some(role) = role else { continue };
        limits::check_name("role", role)?;
        for right in ["USAGE ON SCHEMA {schema}"].iter().chain(part.rights) {
            let right = right.replace("{schema}", &schema.to_string());
            script += &format!("GRANT {right} TO {};\n", quoted(role));
        }
    }
    Ok(script + "COMMIT;\n")
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn first_store() -> String {
    let cells = |table, persistence| {
        let sql = include_str!("sql/cells.sql");
        sql.replace("{cells}", table).replace("{persistence} ", persistence)
    };
    let log =
        [include_str!("sql/log.sql"), include_str!("sql/read.sql"), include_str!("sql/view.sql")];
    [log.join("\n"), cells("cells", ""), cells("keys", ""), cells("disposable", "UNLOGGED ")]
        .join("\n")
}

impl fmt::Display for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&quoted(&self.0))
    }
}

impl Schema {
    pub fn of(settings: &Settings) -> Result<Self> {
        let name = settings.get("schema").unwrap_or("annal");
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        if (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(plain) {
            return Ok(Self(name.to_owned()));
        }
        let message = format!("must be 1 to {NAME_BYTES} ASCII letters, digits, '_' and '-'");
        Err(Error::invalid("schema", message))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// SQL that takes `part` from version `from` to the newest, inside the caller's transaction.
    pub fn script(&self, part: Part, from: usize) -> String {
        let name = part.name;
        let mut script = String::new();
        if from == 0 {
            // CREATE SCHEMA IF NOT EXISTS needs the right to create one even when it is there.
            script += &format!(
                "DO $$ BEGIN IF to_regnamespace('{self}') IS NULL THEN CREATE SCHEMA {self};\n\
                 ELSIF obj_description(to_regnamespace('{self}'), 'pg_namespace') = '{PROJECTIONS_OWN}'\n\
                 THEN RAISE 'the schema {self} belongs to a projection; choose another'; END IF; END $$;\n\
                 CREATE TABLE {self}.{name}_migrations \
                 (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());\n"
            );
        }
        for (migration, version) in part.migrations.iter().zip(1..).skip(from) {
            script += &format!("\nINSERT INTO {self}.{name}_migrations VALUES ({version});\n\n");
            let sql = migration().replace("{pinned plans}", PINNED_PLANS);
            script += &sql.replace("{schema}", &self.to_string());
        }
        script
    }

    async fn version(&self, client: &Client, part: Part) -> Outcome<usize> {
        // Unlike a look-up by name, this does not go through a cache that a lock leaves stale.
        let exists = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = $2";
        let table = format!("{}_migrations", part.name);
        if client
            .query_typed(exists, &[(&self.0, Type::TEXT), (&table, Type::TEXT)])
            .await?
            .is_empty()
        {
            return Ok(0);
        }
        let newest = format!("SELECT coalesce(max(version), 0) FROM {self}.{table}");
        let version = client.query_typed_one(&newest, &[]).await?.try_get::<_, i32>(0)? as usize;
        let (name, known) = (part.name, part.migrations.len());
        if version > known {
            let message = format!(
                "the {name} in schema {self} has format {version}, and this program knows format \
                 {known}; use a newer version of Annal"
            );
            return Err(Error::invalid(name, message).into());
        }
        Ok(version)
    }
}

impl Database {
    /// Makes sure that the schema holds the newest version of `part`. A server that is out of
    /// reach is reported at once, since at the start that is most often a wrong URL.
    pub async fn prepare(&self, part: Part, migrates: bool) -> Outcome<()> {
        let (schema, mut lease) = (&self.schema, self.lease().await?);
        check_server(&lease).await?;
        match schema.version(&lease, part).await? {
            version if version == part.migrations.len() => return Ok(()),
            _ if migrates => {}
            0 => {
                let message = format!("there is no {} in schema {schema}", part.name);
                return Err(Error::problem(Problem::NotFound, part.name, message).into());
            }
            old => {
                let message = format!("has format {old}; open it for writing once, to migrate it");
                return Err(Error::invalid(part.name, message).into());
            }
        }
        lease.begin().await?;
        let lock = "SELECT pg_advisory_xact_lock(1634627170, hashtext($1))";
        lease.execute_typed(lock, &[(&schema.name(), Type::TEXT)]).await?;
        let script = schema.script(part, schema.version(&lease, part).await?);
        lease.batch_execute(&script).await?;
        lease.commit().await
    }
}

async fn check_server(client: &Client) -> Outcome<()> {
    let facts = "SELECT current_setting('server_version_num')::integer / 10000,
        current_setting('server_encoding'), current_setting('fsync') = 'on'";
    let facts = client.query_typed_one(facts, &[]).await?;
    let refuse = |message: String| Err(Error::invalid("PostgreSQL", message).into());
    match (facts.try_get::<_, i32>(0)?, facts.try_get(1)?) {
        (version @ ..15, _) => {
            return refuse(format!("is version {version}; Annal needs 15 or later"));
        }
        (_, "UTF8" | "SQL_ASCII") => {}
        (_, encoding) => return refuse(format!("the database is in {encoding}; Annal needs UTF8")),
    }
    if !facts.try_get::<_, bool>(2)? {
        tracing::warn!(
            "PostgreSQL runs with fsync off, so a power cut can lose or damage the store"
        );
    }
    Ok(())
}
