//! Who is asking, and what they may do.

mod caller;
mod consumers;
mod gatekeeper;
mod grant;
pub(crate) mod origin;
mod tokens;

pub use self::{
    caller::Caller,
    grant::{Grant, Need, Right},
    tokens::{Token, Tokens},
};
pub(crate) use self::{gatekeeper::Gatekeeper, tokens::CELL as CREDENTIALS_CELL};
