//! Filters on `$all`. An expression becomes a DFA of bounded size, so that a match takes one step
//! for each byte of a name, whatever the expression.

use std::sync::{Arc, LazyLock};

use annal::{Error, Event, Result, limits};
use annal_remote::http::root_cause;
use quick_cache::sync::Cache;
use regex_automata::{
    Input,
    dfa::{Automaton, StartKind, dense, sparse},
    nfa::thompson,
};
use regex_syntax::{
    ast::{Ast, parse::Parser},
    escape,
};
use serde::{Deserialize, Serialize};

use super::{render, source::Source, wire};

const EXPRESSION_BYTES: usize = 16 << 10;
const AUTOMATON_BYTES: usize = 2 << 20;
/// Its form while it is built, in which each Unicode class such as `\w` takes ten times as much.
const DENSE_BYTES: usize = 16 << 20;
/// How clients begin an expression that leaves names out.
const UNLESS: &str = "^(?!";

/// A filter as a client gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Wanted {
    is_on_streams: bool,
    regex: String,
    prefixes: Vec<String>,
}

impl Wanted {
    pub fn of(filter: wire::Filter) -> Result<Self> {
        let is_on_streams = filter.stream.is_some();
        let missing = || Error::invalid("filter", "is on neither streams nor types");
        let wire::Expression { regex, prefixes } =
            filter.stream.or(filter.event_type).ok_or_else(missing)?;
        let size_bytes = regex.len() + prefixes.iter().map(|it| it.len() + 1).sum::<usize>();
        limits::check("filter", size_bytes, EXPRESSION_BYTES, "bytes")?;
        let wanted = Self { is_on_streams, regex, prefixes };
        wanted.index().map(|_| wanted)
    }

    /// The category or type that it names as a secondary index, which is done by a stream prefix.
    fn index(&self) -> Result<Option<Source>> {
        let mut names = self.prefixes.iter().filter_map(|prefix| prefix.strip_prefix("$idx-"));
        let Some(name) = names.next().filter(|_| self.is_on_streams) else { return Ok(None) };
        let is_alone = self.prefixes.len() == 1 && self.regex.is_empty();
        match Source::named(&format!("${name}")) {
            source @ (Source::Category(_) | Source::Type(_)) if is_alone => Ok(Some(source)),
            _ => {
                Err(Error::invalid("filter", "an index is $idx-ce-CATEGORY or $idx-et-TYPE, alone"))
            }
        }
    }

    /// Clients send the same few with every call, so they are kept.
    pub async fn compile(self) -> Result<Arc<Filter>> {
        static COMPILED: LazyLock<Cache<Wanted, Arc<Filter>>> = LazyLock::new(|| Cache::new(32));
        /// Leaves the other cores to appends and reads.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let compile = async {
            let (turn, wanted) = (TURN.lock().await, self.clone());
            let compiled = tokio::task::spawn_blocking(move || (Filter::new(wanted), drop(turn)).0);
            compiled.await.map_err(Error::unavailable)?.map(Arc::new)
        };
        COMPILED.get_or_insert_async(&self, compile).await
    }
}

pub(super) struct Filter {
    is_on_streams: bool,
    required: Matcher,
    excluded: Option<Matcher>,
    /// Where the store's index has just the events that it admits.
    pub index: Option<Source>,
}

impl Filter {
    fn new(wanted: Wanted) -> Result<Self> {
        let (index, Wanted { is_on_streams, regex, prefixes }) = (wanted.index()?, wanted);
        let is_on_streams = is_on_streams && !matches!(index, Some(Source::Type(_)));
        let (required, excluded) = if let Some(Source::Category(name)) = &index {
            (format!("^{}(?:-|$)", escape(name)), None)
        } else if let Some(Source::Type(name)) = &index {
            (format!("^{}$", escape(name)), None)
        } else if regex.is_empty() {
            let prefixes = Vec::from_iter(prefixes.iter().map(|it| escape(it)));
            (format!("^(?:{})", prefixes.join("|")), None)
        } else if let Some(rest) = regex.strip_prefix(UNLESS) {
            let (excluded, required) = split_after_group(&format!("(?:{rest}"))?;
            (format!("^{required}"), Some(format!("^{excluded}")))
        } else {
            (regex, None)
        };
        let excluded = excluded.as_deref().map(Matcher::new).transpose()?;
        Ok(Self { is_on_streams, required: Matcher::new(&required)?, excluded, index })
    }

    pub fn admits(&self, event: Event<'_>) -> bool {
        self.admits_name(if self.is_on_streams {
            render::stream_of(event)
        } else {
            event.event_type()
        })
    }

    fn admits_name(&self, name: &str) -> bool {
        self.required.finds(name) && !self.excluded.as_ref().is_some_and(|it| it.finds(name))
    }
}

/// The group that `expression` begins with, and what follows it.
fn split_after_group(expression: &str) -> Result<(String, String)> {
    let parsed = Parser::new().parse(expression).map_err(|cause| unusable(cause.kind()))?;
    let first = match &parsed {
        Ast::Concat(sequence) => sequence.asts.first(),
        other => Some(other),
    };
    let parts = match first {
        Some(Ast::Group(group)) => expression.split_at_checked(group.span.end.offset),
        _ => None,
    };
    let (group, rest) = parts.ok_or_else(|| unusable("a look-ahead must apply to all of it"))?;
    Ok((group.to_owned(), rest.to_owned()))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    let advice = "look-around works only as a leading ^(?!…), and back-references not at all";
    Error::invalid("filter", format!("cannot use the regular expression ({advice}): {cause}"))
}

struct Matcher(sparse::DFA<Vec<u8>>);

impl Matcher {
    fn new(expression: &str) -> Result<Self> {
        let limit = Some(AUTOMATON_BYTES);
        let config = dense::Config::new()
            .start_kind(StartKind::Unanchored)
            .dfa_size_limit(Some(DENSE_BYTES))
            .determinize_size_limit(limit);
        let built = (dense::Builder::new().configure(config))
            .thompson(thompson::Config::new().nfa_size_limit(limit))
            .build(expression);
        let refused = |error: dense::BuildError| unusable(root_cause(&error));
        let automaton = built.map_err(refused)?.to_sparse().map_err(refused)?;
        limits::check("filter", automaton.memory_usage(), AUTOMATON_BYTES, "bytes of automaton")?;
        Ok(Self(automaton))
    }

    fn finds(&self, name: &str) -> bool {
        matches!(self.0.try_search_fwd(&Input::new(name).earliest(true)), Ok(Some(_)))
    }
}

/// Whether a filter with the expression `regex` admits `name`. This is for fuzzing.
#[doc(hidden)]
pub fn try_filter(regex: &str, name: &str) -> Result<bool> {
    let expression = wire::Expression { regex: regex.to_owned(), prefixes: Vec::new() };
    let wanted = Wanted::of(wire::Filter { event_type: Some(expression), ..Default::default() })?;
    Ok(Filter::new(wanted)?.admits_name(name))
}

#[cfg(test)]
mod tests {
    use super::try_filter;

    #[test]
    fn a_leading_look_ahead_leaves_names_out() {
        let admitted = |regex, names: &[&'static str]| -> Vec<_> {
            names.iter().copied().filter(|name| try_filter(regex, name).unwrap()).collect()
        };
        let usual = r"^(?!(\$.+$|PersistentConfig\d+$|Result$))";
        let names = ["$metadata", "$", "Result", "Results", "PersistentConfig1", "é"];
        assert_eq!(admitted(usual, &names), ["$", "Results", "é"]);
        assert_eq!(admitted(r"^(?![)]|a\))\w+-", &[")-", "a)-", "a-", "b"]), ["a-"]);
        assert_eq!(admitted("^a|b$", &["ax", "xb", "xax"]), ["ax", "xb"]);
    }

    #[test]
    fn an_expression_may_spell_out_a_uuid() {
        let regex = r"^order-[\w-]{36}$";
        assert!(try_filter(regex, "order-0190b5e2-7c1a-7d3e-9f00-5a2b6c8d9e01").unwrap());
        assert!(!try_filter(regex, "order-1").unwrap());
    }

    #[test]
    fn an_expression_that_would_backtrack_is_answered_or_refused() {
        assert!(!try_filter("^(a+)+$", &format!("{}b", "a".repeat(1000))).unwrap());
        for regex in
            ["[ab]*a[ab]{40}c", "(a{1000}){1000}", r"(a)\1", "^(?!a)b|c", "^(?!a)*", "^(?!"]
        {
            let message = try_filter(regex, "a").unwrap_err().to_string();
            assert!(message.starts_with("filter: cannot use"), "{regex}: {message}");
        }
    }
}
