//! Who is asking, and what they may do. Every route states what it [`Need`]s, and its handler
//! reaches the store through the [`Caller`], which holds it to the token's rights and categories.

mod caller;
mod consumers;
mod gatekeeper;
mod grant;
pub(crate) mod origin;
mod tokens;

pub(crate) use self::{caller::Caller, gatekeeper::Gatekeeper, tokens::CELL as CREDENTIALS_CELL};
pub use self::{
    grant::{Grant, Need, Right},
    tokens::{Token, Tokens},
};
