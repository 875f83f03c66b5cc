use std::ffi::OsStr;

use annal::{Access, Error, Problem, Store};
use annal_server::{Grant, Right, Tokens};

use crate::{
    failure::Outcome,
    output::{self, Output, Table},
};

/// Make, list and revoke the tokens that `annal serve` accepts, also while it runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  annal token create shop --rights read,append --category order --category cart
  annal token list
  annal token revoke shop")]
pub struct Token {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print its secret, which cannot be shown again
    Create {
        /// What logs and `revoke` call it
        name: String,
        /// Any of read, append, consume, personal, admin and application, with commas between
        #[arg(long, required = true, value_delimiter = ',')]
        rights: Vec<Right>,
        /// Limit it to this category; repeat it for several
        #[arg(long = "category", value_name = "CATEGORY")]
        categories: Vec<String>,
    },
    /// List the tokens, without their secrets
    List(Output),
    /// Delete a token, which also ends its subscriptions
    Revoke {
        /// The token's name
        name: String,
    },
}

impl Token {
    pub async fn run(self, location: &OsStr) -> Outcome {
        // Tokens are cells, which can be written beside the server that holds the store.
        let opened = Store::open_for(location, Access::Read).await;
        match self.action {
            Action::Create { name, rights, categories } => {
                let grant = Grant::of(rights).within(categories);
                grant.check()?;
                let store = match opened {
                    Err(Error::Invalid { problem: Problem::NotFound, .. }) => {
                        Store::open(location).await
                    }
                    opened => opened,
                }?;
                let secret = Tokens::of(&store).create(&name, grant).await?;
                output::print(format!("{secret}\n").as_bytes())
            }
            Action::List(output) => list(&Tokens::of(&opened?).list().await?, &output),
            Action::Revoke { name } => Ok(Tokens::of(&opened?).revoke(&name).await?),
        }
    }
}

fn list(tokens: &[annal_server::Token], output: &Output) -> Outcome {
    if !output.is_table() {
        return tokens.iter().try_for_each(output::print_json);
    }
    let row = |annal_server::Token { name, grant, created_at, .. }: &annal_server::Token| {
        let rights: Vec<_> = grant.rights.iter().map(|right| right.as_str()).collect();
        let categories: Vec<_> = grant.categories.iter().map(String::as_str).collect();
        let categories = if grant.is_limited() { categories.join(", ") } else { "(all)".into() };
        [name.clone(), rights.join(", "), categories, created_at.to_string()]
    };
    Table::new(["NAME", "RIGHTS", "CATEGORIES", "CREATED"]).print(tokens.iter().map(row))
}
