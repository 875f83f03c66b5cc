//! The `bank` program, run as its users run it.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod berka;
mod program;

use std::{
    path::PathBuf,
    process::{Command, Output},
};

use tempfile::TempDir;

struct Bank(TempDir);

impl Bank {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn store(&self) -> PathBuf {
        self.0.path().join("store")
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bank"));
        command.current_dir(self.0.path()).env("ANNAL_STORE", self.store()).args(arguments);
        command
    }

    /// What it printed on both outputs, once it has ended with `status`.
    #[track_caller]
    fn run(&self, arguments: &[&str], status: i32) -> String {
        let Output { status: actual, stdout, stderr } = self.command(arguments).output().unwrap();
        let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(actual.code(), Some(status), "{printed}");
        printed
    }
}
