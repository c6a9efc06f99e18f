//! Cleanup after a launcher that died. The results are finished too, from what it had saved.
//!
//! | Who | When | Waits for a `revoke` command |
//! |---|---|---|
//! | The session's watchdog | As soon as the launcher is gone | Yes |
//! | `doberman gc` | After a host crash, or a revocation that failed | Yes, and for a watchdog that is at work |
//! | The next session | The same | No: it removes the disks, and starts a new watchdog for the rest |

use std::fs::File;
use std::io;
use std::process::Stdio;

use doberman_host::{Dirs, Notices, causes, dirs};
use doberman_images::Store;
use doberman_log::{Event, Key, KeyError, Log, LogError};

use crate::credentials::REVOKE_PATIENCE;
use crate::folder::LogFile;
use crate::journal::{self, Journal};
use crate::results;

/// A dead session, and what is still left of it.
pub struct Recovered {
    pub id: String,
    pub errors: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum CloseError {
    #[error("cannot open its log")]
    Open(#[from] io::Error),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Who has a run directory. The file holds its lock, or can wait for it.
enum Holder {
    Launcher,
    /// Someone is cleaning it up.
    Cleaner(File),
    Us(File),
}

/// The watchdog's life: wait until the launcher's end of stdin closes, then clean up.
pub fn watch(dirs: &Dirs, id: &str) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let Ok(directory) = File::open(Journal::of(dirs, id).path) else {
        return;
    };
    if directory.lock().is_ok() {
        recover(dirs, id);
    }
}

/// Cleans up after every launcher that has died, however long that takes.
pub fn recover_all(dirs: &Dirs) -> Vec<Recovered> {
    let mut recovered = Vec::new();
    for id in dirs::names_in(&dirs.runs()) {
        let _lock = match claim(dirs, &id) {
            Ok(Holder::Us(lock)) => lock,
            Ok(Holder::Cleaner(lock)) if lock.lock().is_ok() => lock,
            _ => continue,
        };
        let errors = recover(dirs, &id);
        recovered.push(Recovered { id, errors });
    }
    recovered
}

/// The same, without waiting for any command.
pub(crate) fn recover_without_waiting(dirs: &Dirs, notices: &Notices) {
    for id in dirs::names_in(&dirs.runs()) {
        let Ok(Holder::Us(lock)) = claim(dirs, &id) else {
            continue;
        };
        let journal = Journal::of(dirs, &id);
        let errors = if journal.owes_revocations() {
            let mut errors = journal.remove_disks();
            errors.push(hand_to_watchdog(dirs, &id));
            errors
        } else {
            recover(dirs, &id)
        };
        drop(lock);
        for error in errors {
            notices.warn(format_args!("left from session {id}: {error}"));
        }
    }
}

/// Returns what to tell the user.
fn hand_to_watchdog(dirs: &Dirs, id: &str) -> String {
    match journal::start_watchdog(dirs, id, Stdio::null()) {
        Ok(mut watchdog) => {
            std::thread::spawn(move || watchdog.wait());
            "a credential, which is being revoked in the background; `doberman gc` waits for that"
                .to_owned()
        }
        Err(error) => format!("a credential that is not revoked ({error}); run `doberman gc`"),
    }
}

/// Takes a run directory's lock if nobody has it.
fn claim(dirs: &Dirs, id: &str) -> io::Result<Holder> {
    let journal = Journal::of(dirs, id);
    let directory = File::open(&journal.path)?;
    // While this is held, no launcher is between making its directory and locking it.
    let runs = File::open(dirs.runs())?;
    runs.lock()?;
    let holder = if directory.try_lock().is_ok() {
        Holder::Us(directory)
    } else if journal.has_record() {
        Holder::Launcher
    } else {
        Holder::Cleaner(directory)
    };
    runs.unlock()?;
    Ok(holder)
}

/// The caller holds the run directory's lock. Returns what is still left.
fn recover(dirs: &Dirs, id: &str) -> Vec<String> {
    tracing::debug!(session = id, "cleaning up after a dead launcher");
    let journal = Journal::of(dirs, id);
    // The results need the room, and must not wait for a revocation. What fails here, `clear` reports.
    journal.remove_disks();
    // Set-up's disk is among these. What stays, `gc` takes.
    let _ = Store::open(&dirs.store(), Notices::to(drop)).map(|it| it.remove_abandoned_drafts());
    let finished = results::finish_for_dead_launcher(&dirs.sessions().join(id));
    let mut errors = journal.clear(REVOKE_PATIENCE);
    if let Err(error) = close_log(dirs, id, &errors) {
        errors.push(causes(&error));
    }
    errors.extend(finished.err().map(|error| causes(&error)));
    errors
}

fn close_log(dirs: &Dirs, id: &str, errors: &[String]) -> Result<(), CloseError> {
    let Some(file) = LogFile::left_in(&dirs.sessions().join(id))? else {
        return Ok(());
    };
    let key = Key::load_or_create(&dirs.key())?;
    let Some(log) = Log::take_over(file.for_writing()?, &file.path, &key)? else {
        return Ok(());
    };
    log.record(Event::Cleanup {
        errors: errors.to_vec(),
    });
    log.close()?;
    Ok(())
}
