//! JSON shapes that several routes share, and the schemas of those that `annal` reads and writes.

use std::borrow::Cow;

use annal::{Expected, QueryItem, Start, limits};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};

use crate::input::Object;

/// Makes each name a type that stands for a schema.
macro_rules! schemas {
    ($($name:ident = |$all:pat_param| $schema:tt;)*) => {$(
        pub(crate) enum $name {}

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema($all: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}

pub(super) use schemas;

/// Any but control characters.
const LETTER: &str = r"[^\u0000-\u001f\u007f-\u009f]";
const BASE64: &str =
    "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?$";

fn or_null(schema: impl Serialize) -> Value {
    json!({ "anyOf": [schema, { "type": "null" }] })
}

fn count() -> Value {
    json!({ "type": "integer", "minimum": 0 })
}

schemas! {
    Name = |_| {
        "description": "Compared byte for byte. The limit is on its bytes in UTF-8.",
        "type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES,
        "pattern": format!("^{LETTER}+$"),
    };
    Category = |_| {
        "description": "The text before the first `-` of a stream's name.",
        "type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES,
        "pattern": format!("^{}+$", LETTER.replace(']', r"\-]")),
    };
    WritableName = |_| {
        "description": "A name that does not begin with `$`, as Annal's own do.",
        "type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES,
        "pattern": format!("^{}{LETTER}*$", LETTER.replace(']', "$]")),
    };
    Query = |all| {
        "description": "Matches an event that meets every given part of any item.",
        "type": "array", "minItems": 1, "maxItems": limits::QUERY_ITEMS,
        "items": {
            "type": "object", "additionalProperties": false,
            "properties": {
                "stream": or_null(all.subschema_for::<Name>()),
                "category": or_null(all.subschema_for::<Category>()),
                "types": {
                    "description": "Any of these.", "type": "array",
                    "items": all.subschema_for::<Name>(), "maxItems": limits::QUERY_ITEMS,
                },
                "tags": {
                    "description": "All of these.", "type": "array",
                    "items": all.subschema_for::<Name>(), "maxItems": limits::EVENT_TAGS,
                },
                "subject": or_null(all.subschema_for::<Name>()),
            },
        },
    };
    NewEvent = |all| {
        "type": "object", "additionalProperties": false, "required": ["stream", "type"],
        "oneOf": [
            { "required": ["data"] },
            { "required": ["data_base64"], "properties": { "data_base64": { "type": "string" } } },
        ],
        "dependentSchemas": {
            "metadata": { "properties": { "metadata_base64": { "type": "null" } } },
        },
        "properties": {
            "stream": all.subschema_for::<WritableName>(),
            "type": all.subschema_for::<Name>(),
            "data": { "description": "Any JSON. Digits and key order are kept." },
            "data_base64": { "type": ["string", "null"], "pattern": BASE64 },
            "content_type": or_null(all.subschema_for::<Name>()),
            "metadata": { "description": "Any JSON, normally an object." },
            "metadata_base64": { "type": ["string", "null"], "pattern": BASE64 },
            "id": { "type": ["string", "null"], "format": "uuid" },
            "schema_version": { "type": ["integer", "null"], "minimum": 1, "maximum": u32::MAX },
            "tags": {
                "type": ["array", "null"], "items": all.subschema_for::<WritableName>(),
                "maxItems": limits::EVENT_TAGS,
            },
            "occurred_at": {
                "description": "An RFC 3339 time, or a date.", "type": ["string", "null"],
                "examples": ["2027-03-01T09:00:00Z"],
            },
            "personal": {
                "description": "JSON pointers into the data, each with its field's subject.",
                "type": ["object", "null"], "additionalProperties": all.subschema_for::<Name>(),
                "maxProperties": limits::PERSONAL_FIELDS,
            },
        },
        "examples": [{ "stream": "account-7", "type": "Deposited", "data": { "cents": 250 } }],
    };
    Event = |_| {
        "type": "object", "additionalProperties": false,
        "required": [
            "position", "stream", "version", "id", "type", "schema_version", "tags", "recorded_at",
            "occurred_at", "content_type",
        ],
        "oneOf": [{ "required": ["data"] }, { "required": ["data_base64"] }],
        "properties": {
            "position": count(),
            "stream": { "type": "string" },
            "version": count(),
            "id": { "type": "string", "format": "uuid" },
            "type": { "type": "string" },
            "schema_version": count(),
            "tags": { "type": "array", "items": { "type": "string" } },
            "recorded_at": { "type": "string", "format": "date-time" },
            "occurred_at": { "type": "string", "format": "date-time" },
            "content_type": { "type": "string" },
            "metadata": {},
            "metadata_base64": { "type": "string" },
            "data": {},
            "data_base64": { "type": "string" },
            "personal": { "type": "object", "additionalProperties": { "type": "string" } },
            "redacted": { "type": "boolean" },
        },
    };
    Receipt = |_| {
        "type": "object", "additionalProperties": false,
        "required": ["position", "versions", "duplicate"],
        "properties": {
            "position": count(),
            "versions": { "type": "object", "additionalProperties": count() },
            "duplicate": { "type": "boolean" },
        },
    };
    Page = |all| {
        "type": "object", "additionalProperties": false, "required": ["events", "head", "next"],
        "properties": {
            "events": { "type": "array", "items": all.subschema_for::<Event>() },
            "head": count(),
            "next": {
                "description": "If more events match, the `after` (backwards, the `before`) that gets them.",
                "type": ["integer", "null"],
            },
        },
    };
}

/// What a stream must be like: a version, or `"exists"`.
#[derive(Clone, Copy)]
pub(crate) struct Expectation(pub Expected);

impl Serialize for Expectation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Expected::Version(version) => serializer.serialize_u64(version),
            Expected::Exists => serializer.serialize_str("exists"),
        }
    }
}

impl<'de> Deserialize<'de> for Expectation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <&serde_json::value::RawValue>::deserialize(deserializer)?.get() {
            r#""exists""# => Ok(Self(Expected::Exists)),
            text => (text.parse().map(|version| Self(Expected::Version(version))))
                .map_err(|_| de::Error::custom(r#"must be a version or "exists""#)),
        }
    }
}

impl JsonSchema for Expectation {
    fn schema_name() -> Cow<'static, str> {
        "Expectation".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A stream's number of events, so 0 if it must not exist, or `exists`.",
            "oneOf": [{ "type": "integer", "minimum": 0, "maximum": u64::MAX }, { "const": "exists" }],
        })
    }
}

/// What has the schema [`Query`].
pub(crate) fn query_of(items: Vec<Object<QueryItem>>) -> annal::Query {
    annal::Query { items: items.into_iter().map(|item| item.0).collect(), system: false }
}

/// Where to begin: at the `start` of the log, with what comes from `now`, or after a position.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"must be "start", "now" or a position"#)]
pub(crate) enum Beginning {
    After(u64),
    At(End),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    Start,
    Now,
}

impl From<Beginning> for Start {
    fn from(beginning: Beginning) -> Self {
        match beginning {
            Beginning::After(position) => Self::After(position),
            Beginning::At(End::Start) => Self::Beginning,
            Beginning::At(End::Now) => Self::Now,
        }
    }
}
