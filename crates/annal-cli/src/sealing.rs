//! The files that the commands for seals share: keys, seals and proofs.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use annal::{
    limits,
    proof::{Seal, SigningKey},
};

use crate::{
    failure::{Failure, Outcome},
    output,
};

/// The proof of the largest event, with every byte escaped, and room for its names.
const FILE_BYTES: u64 = 7 * limits::EVENT_BYTES as u64;

#[derive(clap::Args)]
pub struct KeyFile {
    /// An Ed25519 private key in PEM, or - for standard input [default: ~/.config/annal/seal.key]
    #[arg(long, value_name = "FILE", env = "ANNAL_SIGNING_KEY_FILE")]
    signing_key: Option<PathBuf>,
}

impl KeyFile {
    /// Only the default key is made when first needed: a mistyped path must not change who signs.
    pub fn load(&self) -> Outcome<SigningKey> {
        let path = self.path()?;
        if self.signing_key.is_none() && !path.exists() {
            return self.create();
        }
        Ok(SigningKey::from_pem(&read_text(&path)?)?)
    }

    /// The key that is named, or else the default one if it has been made.
    pub fn load_if_any(&self) -> Outcome<Option<SigningKey>> {
        let exists = self.signing_key.is_some() || self.path().is_ok_and(|path| path.exists());
        exists.then(|| self.load()).transpose()
    }

    pub fn create(&self) -> Outcome<SigningKey> {
        let (path, key) = (self.path()?, SigningKey::generate()?);
        if path == Path::new("-") {
            return Err(Failure::Usage("a new signing key needs a file".into()));
        }
        key.save(&path)?;
        output::say(format_args!(
            "made a signing key in {}; keep a copy, and give auditors its public key {}",
            path.display(),
            key.public_key()
        ));
        Ok(key)
    }

    /// Not in the store's folder, or whoever can rewrite the store or read a copy of it could sign.
    fn path(&self) -> Outcome<PathBuf> {
        let settings = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let settings = settings.filter(|folder| folder.is_absolute());
        let settings = settings.or_else(|| Some(env::home_dir()?.join(".config")));
        (self.signing_key.clone())
            .or_else(|| Some(settings?.join("annal").join("seal.key")))
            .ok_or_else(|| Failure::Usage("there is no home folder; give --signing-key".into()))
    }
}

pub fn read_seal(path: &Path) -> Outcome<Seal> {
    Ok(Seal::from_json(read_text(path)?.as_bytes())?)
}

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> Outcome<String> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(FILE_BYTES + 1).read_to_end(&mut bytes);
    let outcome = match path == Path::new("-") {
        true => read(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| read(&mut file)),
    };
    let name = path.display();
    let size_bytes =
        outcome.map_err(|cause| Failure::Failed(format!("cannot read {name}: {cause}")))?;
    if size_bytes as u64 > FILE_BYTES {
        return Err(Failure::Failed(format!("{name} is over the limit of {FILE_BYTES} bytes")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
