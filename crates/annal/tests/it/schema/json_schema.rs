use annal::schema::{json_schemas, write_json_schemas};
use schemars::JsonSchema;
use serde_json::{Value, json};

use super::*;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// Money came in.
    #[event(name = "Paid", version = 2)]
    Charged {
        cents: i64,
        note: Option<String>,
    },
    Cancelled,
    Placed(Basket),
    /// Nothing more will happen.
    Closed,
    Undone {
        what: Box<Order>,
    },
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Basket {
    lines: Vec<Line>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Line {
    item: String,
}

fn definitions(schema: &Value) -> Vec<&str> {
    schema["$defs"].as_object().into_iter().flatten().map(|(name, _)| &**name).collect()
}

#[test]
fn each_type_gets_a_file_that_describes_its_stored_data_alone() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    write_json_schemas::<Order>(folder.path())?;
    let schema = |file| -> Value {
        serde_json::from_slice(&std::fs::read(folder.path().join(file)).unwrap()).unwrap()
    };
    let paid = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Paid",
        "description": "Money came in.",
        "x-schema-version": 2,
        "type": "object",
        "properties": {
            "cents": {"type": "integer", "format": "int64"},
            "note": {"type": ["string", "null"]},
        },
        "required": ["cents"],
    });
    assert_eq!(schema("Paid.v2.json"), paid);
    assert_eq!(schema("Cancelled.v1.json")["type"], "object");
    assert_eq!(schema("Closed.v1.json")["type"], "object");
    let placed = schema("Placed.v1.json");
    assert_eq!(placed["$ref"], "#/$defs/Basket");
    assert_eq!(definitions(&placed), ["Basket", "Line"]);
    assert_eq!(definitions(&schema("Undone.v1.json")), ["Basket", "Line", "Order"]);

    let basket = json_schemas::<Basket>()?.remove(0).1;
    assert_eq!((&basket["required"], definitions(&basket)), (&json!(["lines"]), vec!["Line"]));
    Ok(())
}

#[test]
fn a_schema_that_leaves_out_a_variant_is_refused_rather_than_misassigned() {
    #[derive(Event, Serialize, Deserialize, JsonSchema)]
    enum Partial {
        #[schemars(skip)]
        Hidden {
            a: u8,
        },
        Shown {
            b: u8,
        },
    }
    assert!(json_schemas::<Partial>().unwrap_err().to_string().contains("with every variant"));
}
