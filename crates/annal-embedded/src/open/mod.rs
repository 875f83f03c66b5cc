//! Opening a store, as its writer or as one of its readers.

mod follow;
mod load;
mod lock;
mod recover;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use annal_core::{Error, Mark, Problem, Result};

pub(crate) use self::{
    follow::Follower,
    lock::WriterLock,
    recover::{TORN_PREFIX, recover, torn_notice},
};
use self::{
    load::{Found, Loader},
    lock::RecoveryLock,
};
use crate::{
    Options,
    cells::SqliteCells,
    disk::{Disk, SystemDisk},
    fault::Outcome,
    index, log,
    write::Writer,
};

/// How long a reader waits for a live writer to publish what it has written.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(1);

fn disk_at(folder: &Path) -> Arc<dyn Disk> {
    Arc::new(SystemDisk { folder: folder.to_owned() })
}

pub(crate) fn writer(folder: &Path, options: &Options) -> Result<(Writer, WriterLock)> {
    refuse_foreign_folder(folder)?;
    SystemDisk::create_folder(folder).map_err(Error::unavailable)?;
    let lock = WriterLock::take(folder)?;
    Ok((recover_at(folder, options)?, lock))
}

/// A mistyped path must not scatter a store's files among someone's own.
fn refuse_foreign_folder(folder: &Path) -> Outcome<()> {
    let disk = disk_at(folder);
    let names = disk.list("")?;
    let is_begun = names.iter().any(|name| [lock::FILE, log::head::PATH].contains(&name.as_str()));
    // A new volume or checkout has these.
    let foreign = names.iter().filter(|name| !name.starts_with('.') && *name != "lost+found").min();
    match foreign {
        Some(name) if !is_begun && log::Log::newest(&*disk)?.is_none() => {
            let message = format!(
                "{} holds {name:?} and no store; a new store needs an empty folder",
                folder.display()
            );
            Err(Error::invalid("store", message).into())
        }
        _ => Ok(()),
    }
}

fn recover_at(folder: &Path, options: &Options) -> Outcome<Writer> {
    let disk = disk_at(folder);
    // The cells come first, so that in a store with a log their absence is damage.
    if log::Log::newest(&*disk)?.is_none() && Found::read(&disk)?.is_none() {
        SqliteCells::create(folder)?;
    }
    SystemDisk::create_folder(&folder.join(log::FOLDER))?;
    SystemDisk::create_folder(&folder.join(index::FOLDER))?;
    let _recovering = RecoveryLock::take(folder)?;
    recover(disk, options.tuning, options.clock.clone(), Mark::random().0)
}

pub(crate) fn follower(folder: &Path, options: &Options) -> Result<Follower> {
    let open = || {
        let missing = || {
            Error::problem(
                Problem::NotFound,
                "store",
                format!("there is none in {}", folder.display()),
            )
        };
        Follower::open(disk_at(folder), options.tuning)?.ok_or_else(missing)
    };
    let mut follower = open()?;
    let mut deadline = Instant::now() + PUBLISH_PATIENCE;
    while follower.may_lack_events()? && !follower.refresh()? && Instant::now() < deadline {
        match recover_for_reader(folder, options) {
            Ok(None) => {
                std::thread::sleep(Duration::from_millis(1));
                // However long it takes, since it may bring acknowledged events back.
                if RecoveryLock::is_held(folder) {
                    deadline = Instant::now() + PUBLISH_PATIENCE;
                }
            }
            Ok(Some(notices)) => {
                follower = open()?;
                notices.into_iter().for_each(|notice| follower.engine.notice(notice));
                break;
            }
            Err(fault) => {
                follower.obstruct(fault.into());
                break;
            }
        }
    }
    Ok(follower)
}

/// Recovers the store unless a writer has it, and gives what was mended.
fn recover_for_reader(folder: &Path, options: &Options) -> Outcome<Option<Vec<String>>> {
    let Some(_lock) = WriterLock::try_take(folder)? else { return Ok(None) };
    Ok(Some(recover_at(folder, options)?.engine.notices()))
}
