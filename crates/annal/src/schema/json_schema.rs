//! Describing events' data to other teams.

use std::{any::type_name, fs, path::Path};

use annal_core::{Error, JSON, Result};
use schemars::{JsonSchema, SchemaGenerator, consts::meta_schemas::DRAFT2020_12};
use serde_json::{Map, Value, json};

use super::files;
use crate::{DomainEvent, EventType, typed::json::Form};

/// A self-contained JSON Schema (draft 2020-12) for the stored data of each of `E`'s types. Those
/// with another codec are left out.
pub fn json_schemas<E: DomainEvent + JsonSchema>() -> Result<Vec<(&'static EventType, Value)>> {
    let mut generator = SchemaGenerator::default();
    // As a root, `E` would refer to itself as "#", which in a variant's schema is the variant.
    let reference = generator.subschema_for::<E>().to_value();
    let definitions = generator.take_definitions(true);
    let whole = referent(&reference, &definitions).map_or(&reference, |(_, whole)| whole);

    // Variants with fields come in their order, each as an object with one property.
    let alternatives = whole.get("oneOf").and_then(Value::as_array).into_iter().flatten();
    let variants: Vec<_> = alternatives.filter_map(fields_of_variant).collect();
    let expected = E::TYPES.iter().filter(|kind| kind.form == Form::Variant).count();
    if expected > 0 && expected != variants.len() {
        let message = "its JsonSchema must have the enum's ordinary form, with every variant";
        return Err(Error::invalid(type_name::<E>(), message));
    }
    let mut variants = variants.into_iter();
    let schemas = E::TYPES.iter().filter_map(|kind| {
        let schema = match kind.form {
            Form::Whole => whole.clone(),
            Form::Variant => variants.next()?,
            Form::Empty => json!({"type": "object"}),
        };
        (kind.content_type == JSON).then(|| (kind, document(kind, schema, &definitions)))
    });
    Ok(schemas.collect())
}

/// Writes [`json_schemas`] into `folder`, as files such as `Charged.v2.json`. Those of earlier
/// versions stay.
pub fn write_json_schemas<E: DomainEvent + JsonSchema>(folder: impl AsRef<Path>) -> Result<()> {
    let folder = folder.as_ref();
    fs::create_dir_all(folder).map_err(files::failed(folder))?;
    json_schemas::<E>()?.into_iter().try_for_each(|(kind, schema)| {
        let path = folder.join(files::stem(kind.name, kind.schema_version) + ".json");
        fs::write(&path, format!("{schema:#}\n")).map_err(files::failed(&path))
    })
}

fn fields_of_variant(variant: &Value) -> Option<Value> {
    let mut fields = variant.get("properties")?.as_object()?.values().next()?.clone();
    if let (Some(fields), Some(text)) = (fields.as_object_mut(), variant.get("description")) {
        fields.insert("description".to_owned(), text.clone());
    }
    Some(fields)
}

fn document(kind: &EventType, schema: Value, definitions: &Map<String, Value>) -> Value {
    let (mut used, mut pending) = (Map::new(), vec![&schema]);
    while let Some(value) = pending.pop() {
        if let Some((name, definition)) = referent(value, definitions)
            && used.insert(name.clone(), definition.clone()).is_none()
        {
            pending.push(definition);
        }
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(Map::values));
    }
    let mut document = match schema {
        Value::Object(keywords) => keywords,
        other => Map::from_iter([("allOf".to_owned(), json!([other]))]),
    };
    document.insert("$schema".to_owned(), DRAFT2020_12.into());
    document.insert("title".to_owned(), kind.name.into());
    document.insert("x-schema-version".to_owned(), kind.schema_version.into());
    if !used.is_empty() {
        document.insert("$defs".to_owned(), used.into());
    }
    document.into()
}

fn referent<'a>(
    schema: &Value,
    definitions: &'a Map<String, Value>,
) -> Option<(&'a String, &'a Value)> {
    let escaped = schema.get("$ref")?.as_str()?.strip_prefix("#/$defs/")?;
    let name = percent_encoding::percent_decode_str(escaped).decode_utf8_lossy();
    definitions.get_key_value(&name.replace("~1", "/").replace("~0", "~"))
}
