use annal::{
    Append,
    schema::{HistoryCheck, Upcasters},
};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Address {
    postcode: String,
    country: String,
    lines: Vec<Line>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    text: String,
}

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
#[event(version = 3, upcasters = earlier)]
struct Moved {
    #[event(personal)]
    address: Personal<Address>,
    #[event(personal)]
    tenant: Personal<String>,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Moved", version = 2)]
struct MovedV2 {
    #[event(personal)]
    address: Personal<Address>,
    #[event(personal)]
    name: Personal<String>,
}

fn earlier() -> Upcasters {
    Upcasters::new()
        .json(("Moved", 1), |data| {
            data.rename("/address/zip", "/address/postcode")?;
            data.rename("/address/name", "/name")?;
            data.set("/address/country", "CZ")?;
            data.items("/address/lines")?.iter_mut().try_for_each(|it| it.rename("/t", "/text"))?;
            match data.get::<Personal<String>>("/address/postcode")? {
                Personal::Known(code) if code.len() != 5 => {
                    Err(format!("{} is no postcode", code.to_uppercase()).into())
                }
                _ => Ok(()),
            }
        })
        .typed(|old: MovedV2| Ok(Moved { address: old.address, tenant: old.name }))
}

fn moved(zip: &str) -> NewEvent {
    let data = format!(r#"{{"address":{{"zip":"{zip}","name":"{NAME}","lines":[{{"t":"1"}}]}}}}"#);
    NewEvent::new("tenant-1", "Moved", data).personal("/address", "ann")
}

async fn moves(store: &Store) -> Result<Vec<Moved>> {
    store.read(Query::all()).fold(Vec::new(), |all, event: Moved, _| all.push(event)).await
}

#[tokio::test]
async fn upcasters_that_reach_into_a_personal_value_go_on_once_it_is_forgotten() -> Result<()> {
    let store = Store::open("memory:").await?;
    store.append(moved("11000")).await?;
    let lines = vec![Line { text: "1".into() }];
    let address = Address { postcode: "11000".into(), country: "CZ".into(), lines }.into();
    assert_eq!(moves(&store).await?, [Moved { address, tenant: NAME.into() }]);
    store.forget("ann").await?;
    let forgotten = Moved { address: Personal::Forgotten, tenant: Personal::Forgotten };
    assert_eq!(moves(&store).await?, [forgotten]);
    Ok(())
}

#[tokio::test]
async fn only_the_check_of_history_repeats_what_an_upcaster_says_of_a_personal_value() -> Result<()>
{
    let store = Store::open("memory:").await?;
    store.append(moved("quixotic")).await?;
    let error = moves(&store).await.unwrap_err().to_string();
    assert!(error.contains("upcasting Moved from schema version 1") && !error.contains("QUIX"));
    let report = HistoryCheck::new().events::<Moved>(Query::all()).run(&store).await?;
    assert!(report.to_string().contains("QUIXOTIC is no postcode"), "{report}");
    Ok(())
}

#[tokio::test]
async fn the_check_of_history_fails_for_a_type_that_an_erasure_would_break() -> Result<()> {
    #[derive(Event, Serialize, Deserialize)]
    struct Named {
        name: String,
    }
    let store = Store::open("memory:").await?;
    store.append(Append::new([named("ann", NAME), moved("11000")])).await?;
    let check = HistoryCheck::new().events::<Moved>(Query::category("tenant"));
    let report = check.events::<Named>(Query::stream("people")).run(&store).await?;
    assert_eq!(report.types.iter().map(|row| row.failed).collect::<Vec<_>>(), [0, 1]);
    assert!(report.to_string().contains("once its personal fields are forgotten"), "{report}");
    Ok(())
}
