use crate::{failure::Outcome, output, sealing::KeyFile};

/// Print the public key that checks your seals
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal seal-key
  annal seal-key --new --signing-key ledger.key")]
pub struct SealKey {
    #[command(flatten)]
    key: KeyFile,
    /// Make the signing key first. A file that exists is never replaced
    #[arg(long)]
    new: bool,
}

impl SealKey {
    pub fn run(self) -> Outcome {
        let key = if self.new { self.key.create()? } else { self.key.load()? };
        output::print(format!("{}\n", key.public_key()).as_bytes())
    }
}
