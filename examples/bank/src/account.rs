//! The domain: what can happen to an account, and what it allows.

use annal::{Aggregate, Event, Refusal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize)]
pub enum AccountEvent {
    Opened { owner: String },
    Deposited { cents: u64 },
    Withdrawn { cents: u64 },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub exists: bool,
    pub cents: i128,
}

impl Aggregate for Account {
    type Event = AccountEvent;
    const CATEGORY: &str = "account";

    fn apply(&mut self, event: &AccountEvent) {
        self.exists = true;
        match *event {
            AccountEvent::Opened { .. } => {}
            AccountEvent::Deposited { cents } => self.cents += i128::from(cents),
            AccountEvent::Withdrawn { cents } => self.cents -= i128::from(cents),
        }
    }
}

type Decision = Result<Vec<AccountEvent>, Refusal>;

impl Account {
    pub fn open(&self, owner: &str) -> Decision {
        require(!self.exists, "the account is already open")?;
        Ok(vec![AccountEvent::Opened { owner: owner.to_owned() }])
    }

    pub fn deposit(&self, cents: u64) -> Decision {
        require(self.exists, "there is no account to pay into")?;
        Ok(vec![AccountEvent::Deposited { cents }])
    }

    pub fn withdraw(&self, cents: u64) -> Decision {
        require(self.exists, "there is no account to pay from")?;
        require(self.cents >= cents.into(), "the balance does not cover it")?;
        Ok(vec![AccountEvent::Withdrawn { cents }])
    }
}

fn require(rule: bool, otherwise: &str) -> Result<(), Refusal> {
    if rule { Ok(()) } else { Err(otherwise.into()) }
}
