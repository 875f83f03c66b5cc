use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Arguments, failure::Outcome, output};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal completions bash > ~/.local/share/bash-completion/completions/annal
  annal completions fish > ~/.config/fish/completions/annal.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "annal", &mut script);
        output::print(&script)
    }
}
