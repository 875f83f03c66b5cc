//! Process managers, on a game whose servers' events decide which players are online.

mod deadlines;
mod moves;
mod order;
mod steps;
mod transforms;

use annal::{
    Aggregate, Error, HandlerError, Process, ProcessManager, Refusal, Step, Timestamp,
    testkit::{Fault, World},
};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
/// A player who is not heard from for this long is offline.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Event, Serialize, Deserialize)]
enum ServerEvent {
    PlayerAdded {
        #[event(tag)]
        player: String,
    },
    PlayerRemoved {
        #[event(tag)]
        player: String,
    },
}

#[derive(Debug, Event, Serialize, Deserialize)]
enum PlayerEvent {
    MarkedOnline,
    MarkedOffline,
    Banned,
    Pardoned,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Player {
    is_banned: bool,
}

impl Aggregate for Player {
    type Event = PlayerEvent;
    const CATEGORY: &str = "player";

    fn apply(&mut self, event: &PlayerEvent) {
        match event {
            PlayerEvent::Banned => self.is_banned = true,
            PlayerEvent::Pardoned => self.is_banned = false,
            PlayerEvent::MarkedOnline | PlayerEvent::MarkedOffline => {}
        }
    }
}

impl Player {
    /// Accepts a repeat, so that one would show.
    fn mark_online(&self) -> Result<Vec<PlayerEvent>, Refusal> {
        if self.is_banned { Err("banned".into()) } else { Ok(vec![PlayerEvent::MarkedOnline]) }
    }
}

#[derive(Debug, Event, Serialize, Deserialize)]
enum PresenceEvent {
    Arrived { at: Timestamp },
    Stayed { at: Timestamp },
    Left,
    TimedOut,
    TurnedAway,
}

/// `FACTOR` stretches the deadline, as a new build might.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Presence<const FACTOR: u32 = 1> {
    seen_at: Option<Timestamp>,
}

impl<const FACTOR: u32> Aggregate for Presence<FACTOR> {
    type Event = PresenceEvent;
    const CATEGORY: &str = "presence";

    fn apply(&mut self, event: &PresenceEvent) {
        self.seen_at = match *event {
            PresenceEvent::Arrived { at } | PresenceEvent::Stayed { at } => Some(at),
            _ => None,
        };
    }
}

impl<const FACTOR: u32> Process for Presence<FACTOR> {
    type Input = ServerEvent;
    type Outcome = Refusal;
    const ABOUT: &str = "player";

    fn on_input(&self, input: &ServerEvent, at: Timestamp) -> Vec<PresenceEvent> {
        match (input, self.seen_at) {
            (ServerEvent::PlayerAdded { .. }, None) => vec![PresenceEvent::Arrived { at }],
            (ServerEvent::PlayerAdded { .. }, Some(_)) => vec![PresenceEvent::Stayed { at }],
            (ServerEvent::PlayerRemoved { .. }, Some(_)) => vec![PresenceEvent::Left],
            (ServerEvent::PlayerRemoved { .. }, None) => Vec::new(),
        }
    }

    fn on_outcome(&self, _: &Refusal) -> Vec<PresenceEvent> {
        vec![PresenceEvent::TurnedAway]
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.seen_at.map(|at| at.after(PATIENCE * FACTOR))
    }

    fn on_deadline(&self, _: Timestamp) -> Vec<PresenceEvent> {
        vec![PresenceEvent::TimedOut]
    }
}

async fn act<P>(event: PresenceEvent, step: Step<P>) -> Result<Option<Refusal>, HandlerError> {
    let players = step.store().aggregate::<Player>();
    match event {
        PresenceEvent::Arrived { .. } => {
            let command = players.decide(step.id(), Player::mark_online);
            return Ok(step.try_send(command).await?.err());
        }
        PresenceEvent::Left | PresenceEvent::TimedOut => {
            let command = players.decide(step.id(), |_| Ok(vec![PlayerEvent::MarkedOffline]));
            step.send(command).await?;
        }
        PresenceEvent::Stayed { .. } | PresenceEvent::TurnedAway => {}
    }
    Ok(None)
}

fn manager(start: Start) -> ProcessManager<Presence> {
    ProcessManager::new("presence", start).back_off(Duration::ZERO, Duration::ZERO)
}

async fn running(start: Start, store: &Store) -> Consumer {
    manager(start).start(store, act).await.unwrap()
}

fn added(server: u32, player: &str) -> NewEvent {
    let event = ServerEvent::PlayerAdded { player: player.to_owned() };
    annal::encode(format!("server-{server}"), &event).unwrap()
}

fn removed(server: u32, player: &str) -> NewEvent {
    let event = ServerEvent::PlayerRemoved { player: player.to_owned() };
    annal::encode(format!("server-{server}"), &event).unwrap()
}

async fn append(store: &Store, events: impl IntoIterator<Item = NewEvent>) -> u64 {
    store.append(Append::new(events)).await.unwrap().position
}

async fn types(store: &Store, stream: &str) -> Vec<String> {
    let events = store.read(Query::stream(stream)).collect().await.unwrap();
    events.into_iter().map(|event| event.given.event_type.to_string()).collect()
}
