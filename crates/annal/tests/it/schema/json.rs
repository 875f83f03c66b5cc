use annal::schema::Json;
use serde_json::value::RawValue;

use super::*;

/// Holds the text that the upcasters leave.
#[derive(Event, Serialize, Deserialize)]
#[event(version = 3, upcasters = edits)]
struct Text(Box<RawValue>);

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Text", version = 2)]
struct TextV2(Box<RawValue>);

fn edits() -> Upcasters {
    let to_text = |upcasters: Upcasters, name| upcasters.rename((name, 2), ("Text", 3));
    let upcasters = Upcasters::new()
        .json(("Text", 1), |data| {
            data.rename("/big", "/totals/big")?;
            let price = data.remove("/price")?;
            data.set("/totals/a~1b", price)?;
            for line in data.items("/lines")? {
                line.rename("/n", "/units")?;
            }
            Ok(())
        })
        .typed(|old: TextV2| Ok(Text(old.0)))
        .split_json(("Lines", 1), [("Text", 3)], |mut data| {
            let mut head = Json::object();
            head.set("/count", data.items("/lines")?.len())?;
            let lines = data.items("/lines")?.drain(..);
            Ok([head].into_iter().chain(lines).map(|part| ("Text", part)).collect())
        })
        .json(("Probed", 1), |data| {
            data.set("/made", serde_json::json!({"list": [1, {"deep": true}]}))?;
            data.set("/made/list/0", data.clone().get::<u128>("/n")? + 1)?;
            let seen = (data.has("/n")?, data.has("/n/x")?, data.get::<Option<u8>>("/none")?);
            let made = data.remove("/made")?.get::<Box<RawValue>>("/list")?;
            Ok(data.set("", (seen, made))?)
        })
        .json(("Scripted", 1), |data| {
            let (from, to): (String, String) = (data.get("/from")?, data.get("/to")?);
            Ok(data.rename(&from, &to)?)
        });
    ["Probed", "Scripted"].into_iter().fold(upcasters, to_text)
}

async fn texts(name: &'static str, data: &str) -> Vec<String> {
    let events = read_one::<Text>(raw(name, 1, data)).await.unwrap();
    events.iter().map(|text| text.0.get().to_owned()).collect()
}

#[tokio::test]
async fn digits_and_key_order_survive_being_moved_and_being_left_alone() {
    let stored = r#" {"z":1.0,"big":12345678901234567890123,"price":700.00,"é\"":"\u0000‐",
        "lines":[{"n":0.1234567890123456789,"kept":[1.0, 1E400]}]} "#;
    let expected = concat!(
        r#"{"z":1.0,"é\"":"\u0000‐","lines":[{"kept":[1.0, 1E400],"units":0.1234567890123456789}],"#,
        r#""totals":{"big":12345678901234567890123,"a/b":700.00}}"#
    );
    assert_eq!(texts("Text", stored).await, [expected]);
}

#[tokio::test]
async fn a_split_on_json_keeps_digits() {
    let parts = texts("Lines", r#"{"lines":[{"n":700.00},{"n":1.0}]}"#).await;
    assert_eq!(parts, [r#"{"count":2}"#, r#"{"n":700.00}"#, r#"{"n":1.0}"#]);
}

#[tokio::test]
async fn values_are_read_and_set_at_any_depth() {
    let probed = texts("Probed", r#"{"n":12345678901234567890123}"#).await;
    assert_eq!(probed, [r#"[[true,false,null],[12345678901234567890124,{"deep":true}]]"#]);
}

#[tokio::test]
async fn an_edit_that_cannot_be_made_names_its_place() {
    for (data, expected) in [
        (r#"{"from":"/a","to":"/b"}"#, "/a: is missing"),
        (r#"{"from":"/a","to":"/b","a":1,"b":2}"#, "/b: already has a value"),
        (r#"{"from":"/a","to":"/b/c","a":1,"b":2}"#, "/b/c: is not a field of an object"),
        (r#"{"from":"/a","to":"/b/1","a":1,"b":[2]}"#, "/b/1: is missing"),
        (r#"{"from":"a","to":"/b","a":1}"#, "a: is not a JSON pointer"),
        (r#"{"from":1}"#, "/from: invalid type"),
        ("[]", "/from: is missing"),
    ] {
        let cause = why_unreadable::<Text>(raw("Scripted", 1, data)).await;
        assert!(cause.contains(expected), "{cause}");
    }
    let bytes = raw("Scripted", 1, "{ no").content_type("text/plain");
    assert!(why_unreadable::<Text>(bytes).await.contains("data: not JSON"));
}
