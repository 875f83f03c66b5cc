//! `$acl`. Only tokens decide who may do what, over every interface, so no token may allow more
//! than a stream's `$acl` does: whichever of the two comes second is refused.
//!
//! One is in a cell and the other in the log, so no write can depend on both. Each side therefore
//! shows itself first and looks second, and of two at the same moment at least one is refused.

use std::{collections::HashSet, time::Duration};

use annal::{Error, Mark, NewEvent, Problem, Query, Result, Store, Timestamp};
use annal_core::CellGuard;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::{Metadata, Rules, owner_of};
use crate::{Grant, Right, Tokens, versioned};

/// The tag by which the streams that have ever had one are found.
const ACL: &str = "$acl";
const NOTICES: &str = "server/acl/";
/// Far longer than a store goes on trying an append.
const NOTICE_TIME: Duration = Duration::from_secs(600);
const ENTRIES: [(&str, Right); 5] = [
    ("$r", Right::Read),
    ("$mr", Right::Read),
    ("$w", Right::Append),
    ("$mw", Right::Append),
    ("$d", Right::Append),
];

pub(super) fn mark(metadata: &Metadata, event: &mut NewEvent) {
    if metadata.get(ACL).is_some() {
        event.tags.push(ACL.to_owned());
    }
}

/// The ACLs that a write sets. While it is under way they are in a cell, where tokens see them.
#[derive(Serialize, Deserialize)]
pub(super) struct Notice {
    /// Each with its stream.
    acls: Vec<(String, String)>,
    until: Timestamp,
}

impl Notice {
    /// `None` unless one of `events` has been [`mark`]ed.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a NewEvent>) -> Option<Self> {
        let acl_of = |event: &NewEvent| {
            event.tags.iter().find(|tag| *tag == ACL)?;
            let metadata = Metadata::parse(event.data.as_bytes()).ok()?;
            Some((owner_of(&event.stream)?.to_owned(), metadata.get(ACL)?.to_owned()))
        };
        let acls = Vec::from_iter(events.into_iter().filter_map(acl_of));
        (!acls.is_empty()).then(|| Self { acls, until: Timestamp::from_micros(0) })
    }

    /// Carries `write` out, unless one of the ACLs would shut out one of the store's tokens.
    pub async fn guard<T, E: From<Error>>(
        mut self,
        store: &Store,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.until = store.backend().cells().now().await?.after(NOTICE_TIME);
        let key = format!("{NOTICES}{}", Mark::random());
        versioned::set(store, &key, &self, CellGuard::Any).await?;
        let tokens = Tokens::of(store).list().await?;
        let outcome = match tokens.iter().try_for_each(|it| self.check(&it.name, &it.grant)) {
            // A write that fails may still be stored, so its notice stays until its time is up.
            Ok(()) => Ok(write.await?),
            Err(refusal) => Err(refusal.into()),
        };
        _ = versioned::delete(store, &key, CellGuard::Any).await;
        outcome
    }

    fn check(&self, name: &str, grant: &Grant) -> Result<()> {
        self.acls.iter().try_for_each(|(stream, acl)| check(stream, acl, name, grant))
    }
}

/// Refuses a token that some stream's `$acl` shuts out, or will once it is written.
pub(crate) async fn check_token(store: &Store, name: &str, grant: &Grant) -> Result<()> {
    if grant.has(Right::Admin) {
        return Ok(());
    }
    // Before the log, which has the events of any notice that is gone by now.
    let now = store.backend().cells().now().await?;
    for (key, notice) in versioned::list::<Notice>(store, NOTICES).await? {
        match now < notice.until {
            true => notice.check(name, grant)?,
            false => versioned::delete(store, &key, CellGuard::Any).await?,
        }
    }
    let (mut marked, mut seen) = (store.read(Query::tag(ACL)).encrypted(), HashSet::new());
    while let Some(batch) = marked.next().await? {
        for stream in batch.iter().filter_map(|event| owner_of(event.stream())) {
            if grant.reaches(stream)
                && seen.insert(stream.to_owned())
                && let Some(acl) = Rules::metadata(store, stream).await?.get(ACL)
            {
                check(stream, acl, name, grant)?;
            }
        }
    }
    Ok(())
}

fn check(stream: &str, acl: &str, name: &str, grant: &Grant) -> Result<()> {
    if grant.has(Right::Admin) || !grant.reaches(stream) {
        return Ok(());
    }
    let acl = serde_json::from_str::<Value>(acl).ok();
    let admits = |role: &Value| role == "$all" || role == name;
    let is_shut_out = |entry: &str| match acl.as_ref().filter(|it| it.is_object() || it.is_null()) {
        None => true,
        Some(acl) => match acl.get(entry) {
            None | Some(Value::Null) => false,
            Some(Value::Array(roles)) => !roles.iter().any(admits),
            Some(role) => !admits(role),
        },
    };
    match ENTRIES.into_iter().find(|(entry, right)| grant.has(*right) && is_shut_out(entry)) {
        None => Ok(()),
        Some((entry, right)) => Err(Error::problem(
            Problem::Malformed,
            ACL,
            format!(
                "{entry} of stream {stream:?} shuts out the token {name:?}, whose {right} right \
                 reaches that stream, and Annal goes by tokens alone; limit the token to other \
                 categories, or name it in {entry}"
            ),
        )),
    }
}
