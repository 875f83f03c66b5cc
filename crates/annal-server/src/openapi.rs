//! The OpenAPI document, made from the routes and the types that they read and write.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::{
    Need, Route,
    rejection::{Document, PROBLEM_TYPE},
};

const JSON: &str = "application/json";

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// What the document says of a route, beyond what the route itself shows.
pub(crate) struct Operation {
    id: &'static str,
    summary: &'static str,
    /// Where parameters go, with a struct whose fields they are.
    parameters: Vec<(&'static str, SchemaOf)>,
    /// Its schema, and whether it must be there.
    body: Option<(SchemaOf, bool)>,
    answer: Option<(&'static str, SchemaOf)>,
    failures: Vec<(u16, &'static str)>,
}

impl Operation {
    pub fn new(id: &'static str, summary: &'static str) -> Self {
        Self { id, summary, parameters: Vec::new(), body: None, answer: None, failures: Vec::new() }
    }

    /// `place` is `query`, `path` or `header`.
    pub fn parameters<T: JsonSchema>(mut self, place: &'static str) -> Self {
        self.parameters.push((place, T::json_schema));
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        let is_required = schemars::schema_for!(T).get("required").is_some();
        Self { body: Some((SchemaGenerator::subschema_for::<T>, is_required)), ..self }
    }

    pub fn answer<T: JsonSchema>(self) -> Self {
        self.answer_as::<T>(JSON)
    }

    pub fn answer_as<T: JsonSchema>(self, media_type: &'static str) -> Self {
        Self { answer: Some((media_type, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    pub fn fails(mut self, status: u16, meaning: &'static str) -> Self {
        self.failures.push((status, meaning));
        self
    }

    fn describe(&self, need: Need, schemas: &mut SchemaGenerator) -> Value {
        let mut parameters = Vec::new();
        for (place, fields) in &self.parameters {
            parameters.extend(describe_parameters(place, &fields(schemas)));
        }
        let (description, security) = match need {
            Need::Nothing => ("Needs no token.".to_owned(), json!([])),
            Need::Token => ("Needs any token.".to_owned(), security()),
            Need::Right(right) => (format!("Needs the `{right}` right."), security()),
            Need::Unlimited(right) => {
                (format!("Needs the `{right}` right, with no limit to categories."), security())
            }
        };
        let mut operation = json!({
            "operationId": self.id, "summary": self.summary, "description": description,
            "security": security, "parameters": parameters,
            "responses": self.describe_responses(need, schemas),
        });
        if let (Some((body, is_required)), Some(fields)) = (self.body, operation.as_object_mut()) {
            let content = json!({ JSON: { "schema": body(schemas) } });
            fields.insert(
                "requestBody".into(),
                json!({ "required": is_required, "content": content }),
            );
        }
        operation
    }

    fn describe_responses(&self, need: Need, schemas: &mut SchemaGenerator) -> Map<String, Value> {
        let takes_input = self.body.is_some() || !self.parameters.is_empty();
        let usual = [
            (takes_input, 400, "The request is invalid."),
            (need != Need::Nothing, 401, "There is no valid token."),
            (true, 403, "The token does not allow it, or another site's page sent it."),
            (self.body.is_some(), 408, "The body did not arrive in time."),
            (takes_input, 413, "Something is past a limit."),
            (true, 500, "The store is damaged."),
            (true, 503, "The server is busy or the store out of reach. Try again."),
        ];
        let usual = usual.into_iter().filter(|(applies, ..)| *applies);
        let problem = json!({ PROBLEM_TYPE: { "schema": schemas.subschema_for::<Document>() } });
        let failures =
            usual.map(|(_, status, meaning)| (status, meaning)).chain(self.failures.clone());
        let failures = failures.map(|(status, meaning)| {
            (status.to_string(), json!({ "description": meaning, "content": problem }))
        });
        let success = match self.answer {
            Some((media_type, schema)) => {
                let content = json!({ media_type: { "schema": schema(schemas) } });
                ("200".into(), json!({ "description": "Done.", "content": content }))
            }
            None => ("204".into(), json!({ "description": "Done." })),
        };
        // These are given before the request is looked at, and have no body.
        let overlong =
            [("414", "The URL is too long."), ("431", "The request's head is too long.")]
                .map(|(status, meaning)| (status.to_owned(), json!({ "description": meaning })));
        failures.chain(overlong).chain([success]).collect()
    }
}

fn security() -> Value {
    json!([{ "bearer": [] }, { "basic": [] }])
}

fn describe_parameters(place: &str, fields: &Schema) -> Vec<Value> {
    let required = fields.get("required").and_then(Value::as_array);
    let describe = |(name, schema): (&String, &Value)| {
        let mut schema = schema.as_object().cloned().unwrap_or_default();
        // A parameter can be left out, but cannot be null.
        if let Some(kind) = schema.get("type").and_then(|kinds| kinds.get(0)).cloned() {
            schema.insert("type".to_owned(), kind);
        }
        schema.retain(|keyword, value| keyword != "default" || !value.is_null());
        json!({
            "name": name, "in": place,
            "required": required.is_some_and(|required| required.contains(&json!(name))),
            "description": schema.remove("description").unwrap_or_else(|| json!("")),
            "schema": schema,
        })
    };
    fields
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .map(describe)
        .collect()
}

pub(crate) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = BTreeMap::<_, Map<_, _>>::new();
    for route in routes {
        if let Some(operation) = &route.operation {
            let described = operation.describe(route.need, &mut schemas);
            let method = route.method.as_str().to_ascii_lowercase();
            paths.entry(route.path).or_default().insert(method, described);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Annal",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "An event store. Tokens are needed once the store has one.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "basic": { "type": "http", "scheme": "basic" },
            },
        },
    })
}
