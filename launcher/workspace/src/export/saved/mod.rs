//! What a session's folder holds of its work. It outlives the launcher, and each file has a version.
//!
//! | Name | Content | Written by |
//! |---|---|---|
//! | `changes.json` | The workspace, the output directory, and whether the results are finished | The session |
//! | `work.db` | Each changed file as a section of a patch, its original, and what was applied | The session, `apply` |
//! | `left-out.json` | What could not be saved | The session |
//! | `undelivered.json` | The artifacts that `--output` did not get | The session |
//! | `commits.json` | The guest's `HEAD`, and the flags on its commits | The session |
//! | `stand-ins.json` | Which files are stored with stand-ins, and for which values | The session |
//! | `taken.json` | The branch that `apply` made | `apply` |
//! | `output`, or `results` if that is a link | Artifacts, `commits.bundle`, and at the end `changes.patch` | The session |
//! | `lfs` | The content of Git LFS files that were added in the guest | The session |
//! | `set-aside` | What was set aside | The session |
//! | `replaced` | The user's files as they were before `apply` dropped a secret from them | `apply` |
//!
//! Only the last two hold a known secret.

mod database;
mod folder;
mod notes;
mod record;
mod steps;
mod work;

pub(super) use self::database::{Database, Row, Table};
pub(super) use self::folder::{LFS, SECTIONS, section_name};
pub use self::folder::{RESULTS, SessionFolder};
pub(super) use self::notes::{CommitNotes, LeftOut, StandIns, Undelivered};
pub use self::record::{Progress, RECORD, Record};
pub(super) use self::steps::renamable;
pub use self::work::{ChangedFile, Handover, Pending, Since, Work};
