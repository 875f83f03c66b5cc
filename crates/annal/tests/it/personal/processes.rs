use annal::{Consumer, Process, ProcessManager, Start, Step, Timestamp, encode};
use tokio::sync::mpsc;

use super::*;

#[derive(Event, Serialize, Deserialize)]
enum WelcomeEvent {
    Begun {
        customer: u32,
        #[event(personal = "customer-{customer}")]
        name: Personal<String>,
    },
    Thanked {
        knew_name: bool,
    },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Welcome(Personal<String>);

impl Aggregate for Welcome {
    type Event = WelcomeEvent;
    const CATEGORY: &str = "welcome";
    const SNAPSHOT_EVERY: u64 = 1;

    fn apply(&mut self, event: &WelcomeEvent) {
        if let WelcomeEvent::Begun { name, .. } = event {
            self.0 = name.clone();
        }
    }
}

impl Process for Welcome {
    type Input = AccountEvent;
    type Outcome = ();
    const ABOUT: &str = "account";

    fn on_input(&self, input: &AccountEvent, _: Timestamp) -> Vec<WelcomeEvent> {
        vec![match input.clone() {
            AccountEvent::Opened { customer, name } => WelcomeEvent::Begun { customer, name },
            AccountEvent::Deposited { .. } => {
                WelcomeEvent::Thanked { knew_name: self.0.known().is_some() }
            }
        }]
    }
}

#[tokio::test]
async fn a_process_decides_and_acts_without_what_was_forgotten() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await?;
    let (sender, mut thanks) = mpsc::unbounded_channel();
    let act = move |event: WelcomeEvent, step: Step<Welcome>| {
        if let WelcomeEvent::Thanked { knew_name } = event {
            sender.send((knew_name, step.state().0.clone())).unwrap();
        }
        std::future::ready(Ok(None))
    };
    let manager = ProcessManager::<Welcome>::new("welcome", Start::Beginning);
    let process = manager.start(&store, act).await?;
    let deposit = encode("account-7", &AccountEvent::Deposited { cents: 1 })?;
    store.append(encode("account-7", &opened(41, NAME))?).await?;
    store.append(deposit.clone()).await?;
    Consumer::until_idle(&[&process]).await?;
    assert_eq!(thanks.try_recv().unwrap(), (true, NAME.into()));
    assert_eq!(store.read(Query::subject("customer-41")).collect().await?.len(), 2);

    store.forget("customer-41").await?;
    store.append(deposit).await?;
    Consumer::until_idle(&[&process]).await?;
    assert_eq!(thanks.try_recv().unwrap(), (false, Personal::Forgotten));
    store.close().await?;
    assert_eq!(files_holding(folder.path(), NAME), [] as [PathBuf; 0]);
    Ok(())
}

#[tokio::test]
async fn a_fold_that_panics_does_not_quote_a_personal_value() -> Result<()> {
    #[derive(annal::Event, Serialize, Deserialize)]
    struct Signed {
        name: String,
    }

    #[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Book;

    impl annal::Aggregate for Book {
        type Event = Signed;
        const CATEGORY: &str = "book";

        fn apply(&mut self, event: &Signed) {
            panic!("no room for {}", event.name);
        }
    }

    let store = Store::open("memory:").await?;
    let signed = annal::NewEvent::new("book-1", "Signed", r#"{"name":"Ann"}"#);
    store.append(signed.personal("/name", "ann")).await?;
    let message = store.aggregate::<Book>().load("1").await.err().unwrap().to_string();
    assert!(message.contains("withheld") && !message.contains("Ann"), "{message}");
    Ok(())
}
