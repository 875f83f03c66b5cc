//! The errors that a backend gives.

use annal_core::{Conflict, Error, Problem};

use super::enums;

enums! {
    Error {
        0 => Conflict { 0: conflict },
        1 => Invalid { field: field, problem: problem, message: message },
        2 => Unavailable { message: message, outcome_unknown: outcome_unknown },
        3 => Corrupt { message: message },
        else other => Error::outcome_unknown(other)
    }
    Conflict {
        0 => Version { stream: stream, expected: expected, actual: actual },
        1 => Query { after: after, position: position },
        2 => History { 0: checkpoint },
        3 => Cell { key: key },
        else other => Conflict::Cell { key: other.to_string() }
    }
    Problem {
        0 => Malformed {},
        1 => TooLarge {},
        2 => Reused {},
        3 => NotFound {},
        4 => Denied {},
        else _other => Problem::Malformed
    }
}
