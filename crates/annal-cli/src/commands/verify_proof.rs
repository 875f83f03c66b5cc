use std::path::PathBuf;

use annal::proof::{Proof, PublicKey};

use crate::{
    failure::{Failure, Outcome},
    output,
    sealing::{read_seal, read_text},
};

/// Check a proof, with no store, and print the event that it proves
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  annal verify-proof payment.proof --public-key \"$(cat ledger.pub)\"
  annal verify-proof payment.proof --seal march.seal")]
pub struct VerifyProof {
    /// The proof, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    trusted: Trusted,
}

/// A proof carries a seal and a key of its own, so something must be known beforehand.
#[derive(clap::Args)]
#[group(required = true)]
struct Trusted {
    /// The key that must have signed the proof's seal
    #[arg(long, value_name = "KEY")]
    public_key: Option<PublicKey>,
    /// Your own copy of the seal that the proof must lead to
    #[arg(long, value_name = "FILE")]
    seal: Option<PathBuf>,
}

impl VerifyProof {
    pub fn run(self) -> Outcome {
        let proof = Proof::from_json(read_text(&self.file)?.as_bytes())?;
        if let Some(path) = &self.trusted.seal
            && read_seal(path)? != proof.seal
        {
            let message = format!("proof: leads to another seal than {}", path.display());
            return Err(Failure::Failed(message));
        }
        output::print_json(proof.verify(&self.trusted.public_key.unwrap_or(proof.seal.public_key))?)
    }
}
