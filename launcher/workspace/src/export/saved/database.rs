//! The workspace's changes, one row for each path, in SQLite.
//!
//! SQLite makes each save whole or absent after a kill, a crash or a full disk, and lets `apply` read and write
//! while the session runs. The guest shapes the values, never a statement.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::blob::ZeroBlob;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, Params, params};

use super::folder::SessionFolder;
use crate::capture::git::ObjectId;
use crate::export::patch::{Content, Mode, Version};

const NAME: &str = "work.db";
const VERSION: u32 = 1;
/// A save holds the lock while it waits for the guest, which gets a minute.
const LOCK_PATIENCE: Duration = Duration::from_mins(2);

/// `applied` has the row of `changes` that `apply` last took. `originals` has what a changed file held at
/// first, unless that holds a secret. A large value is last, so that reading the rest does not touch it.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS changes (
        path BLOB NOT NULL UNIQUE, old TEXT, new TEXT, moved_to BLOB, flag TEXT, objection TEXT,
        section BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS applied (
        path BLOB NOT NULL UNIQUE, old TEXT, new TEXT, moved_to BLOB, flag TEXT, objection TEXT,
        section BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS originals (id TEXT NOT NULL UNIQUE, content BLOB NOT NULL);";
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA temp_store = MEMORY;";

#[derive(Clone, Copy)]
pub enum Table {
    Changes,
    Applied,
}

/// What became of one path. With two equal sides it says that the guest has undone its change; a path with
/// no row is one of which nothing is known.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// Where a deleted file lives on.
    pub moved_to: Option<PathBuf>,
    /// Why the host may come to run it.
    pub flag: Option<String>,
    /// The line that says why it was set aside.
    pub objection: Option<String>,
    /// A file that was only moved has none: it is told as a rename.
    pub has_section: bool,
}

pub struct Database(Connection);

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Changes => "changes",
            Self::Applied => "applied",
        }
    }
}

impl Database {
    pub fn create(folder: &SessionFolder) -> io::Result<Self> {
        let database = Self::connect(folder)?;
        let create = format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;");
        database.0.execute_batch(&create).map_err(to_io)?;
        Ok(database)
    }

    /// None if no change was ever saved.
    pub fn open(folder: &SessionFolder) -> io::Result<Option<Self>> {
        if !Self::path(folder).try_exists()? {
            return Ok(None);
        }
        let database = Self::connect(folder)?;
        match database.value("PRAGMA user_version", [])? {
            Some(VERSION) => Ok(Some(database)),
            Some(0) | None => Ok(None),
            Some(version) => Err(io::Error::other(format!("it has version {version}"))),
        }
    }

    pub fn path(folder: &SessionFolder) -> PathBuf {
        folder.path().join(NAME)
    }

    fn connect(folder: &SessionFolder) -> io::Result<Self> {
        let connection = Connection::open(Self::path(folder)).map_err(to_io)?;
        connection.busy_timeout(LOCK_PATIENCE).map_err(to_io)?;
        connection.execute_batch(SETTINGS).map_err(to_io)?;
        Ok(Self(connection))
    }

    /// Until [`Self::commit`], what is read stays as it is now, whatever the session saves.
    pub fn hold_still(&self) -> io::Result<()> {
        self.execute("BEGIN", [])
    }

    /// Returns when all that was written would survive a crash of the host.
    pub fn commit(&self) -> io::Result<()> {
        if self.0.is_autocommit() {
            return Ok(());
        }
        self.execute("COMMIT", [])
    }

    pub fn put(&self, table: Table, path: &Path, row: &Row, section: &Content) -> io::Result<()> {
        let name = table.name();
        let moved_to = row.moved_to.as_deref().map(bytes_of);
        let values = params![
            bytes_of(path),
            row.old.map(text_of),
            row.new.map(text_of),
            moved_to,
            row.flag,
            row.objection,
            ZeroBlob(section.size()),
        ];
        let statement = format!("INSERT OR REPLACE INTO {name} VALUES (?, ?, ?, ?, ?, ?, ?)");
        self.change(&statement, values)?;
        self.fill(name, "section", section)
    }

    pub fn remove(&self, table: Table, path: &Path) -> io::Result<()> {
        let statement = format!("DELETE FROM {} WHERE path = ?", table.name());
        self.change(&statement, [bytes_of(path)])
    }

    /// Drops the rows of files that came and went, unless `apply` took them meanwhile.
    pub fn forget_passing_files(&self) -> io::Result<()> {
        let statement =
            "DELETE FROM changes WHERE old IS NULL AND new IS NULL AND objection IS NULL
            AND path NOT IN (SELECT path FROM applied)";
        self.change(statement, [])
    }

    pub fn has_original(&self, id: ObjectId) -> io::Result<bool> {
        let found = self.value::<u8>("SELECT 1 FROM originals WHERE id = ?", [id.to_string()])?;
        Ok(found.is_some())
    }

    pub fn put_original(&self, id: ObjectId, content: &Content) -> io::Result<()> {
        let values = params![id.to_string(), ZeroBlob(content.size())];
        self.change("INSERT INTO originals VALUES (?, ?)", values)?;
        self.fill("originals", "content", content)
    }

    pub fn original(&self, id: ObjectId) -> io::Result<Option<Vec<u8>>> {
        self.value(
            "SELECT content FROM originals WHERE id = ?",
            [id.to_string()],
        )
    }

    pub fn rows(&self, table: Table) -> io::Result<BTreeMap<PathBuf, Row>> {
        let columns = "path, old, new, moved_to, flag, objection, length(section) > 0";
        let read = || {
            let query = format!("SELECT {columns} FROM {}", table.name());
            let mut statement = self.0.prepare(&query)?;
            statement.query_map([], read_row)?.collect::<Result<_, _>>()
        };
        read().map_err(to_io)
    }

    /// Copies a row's section, in pieces.
    pub fn write_section(
        &self,
        table: Table,
        path: &Path,
        patch: &mut impl Write,
    ) -> io::Result<()> {
        let query = format!("SELECT rowid FROM {} WHERE path = ?", table.name());
        let Some(row) = self.value(&query, [bytes_of(path)])? else {
            return Ok(());
        };
        let section = self
            .0
            .blob_open(MAIN_DB, table.name(), "section", row, true);
        io::copy(&mut section.map_err(to_io)?, patch).map(drop)
    }

    /// Writes the large value of the row that was just inserted.
    fn fill(&self, table: &str, column: &str, content: &Content) -> io::Result<()> {
        if content.size() == 0 {
            return Ok(());
        }
        let row = self.0.last_insert_rowid();
        let blob = self.0.blob_open(MAIN_DB, table, column, row, false);
        let mut blob = blob.map_err(to_io)?;
        content.read(|piece| blob.write_all(piece))
    }

    fn change(&self, statement: &str, values: impl Params) -> io::Result<()> {
        if self.0.is_autocommit() {
            self.execute("BEGIN IMMEDIATE", [])?;
        }
        self.execute(statement, values)
    }

    fn execute(&self, statement: &str, values: impl Params) -> io::Result<()> {
        let mut statement = self.0.prepare_cached(statement).map_err(to_io)?;
        statement.execute(values).map(drop).map_err(to_io)
    }

    fn value<T: rusqlite::types::FromSql>(
        &self,
        query: &str,
        values: impl Params,
    ) -> io::Result<Option<T>> {
        let mut statement = self.0.prepare_cached(query).map_err(to_io)?;
        let found = statement.query_row(values, |row| row.get(0));
        found.optional().map_err(to_io)
    }
}

fn read_row(stored: &rusqlite::Row) -> rusqlite::Result<(PathBuf, Row)> {
    let version = |column| {
        let text: Option<String> = stored.get(column)?;
        let damaged = || rusqlite::Error::InvalidColumnIndex(column);
        text.map(|text| version_of(&text).ok_or_else(damaged))
            .transpose()
    };
    let row = Row {
        old: version(1)?,
        new: version(2)?,
        moved_to: stored.get::<_, Option<_>>(3)?.map(path_of),
        flag: stored.get(4)?,
        objection: stored.get(5)?,
        has_section: stored.get(6)?,
    };
    Ok((path_of(stored.get(0)?), row))
}

fn text_of(version: Version) -> String {
    format!("{} {}", version.mode.octal(), version.id)
}

fn version_of(text: &str) -> Option<Version> {
    let (mode, id) = text.split_once(' ')?;
    Some(Version {
        mode: Mode::from_octal(mode)?,
        id: ObjectId::from_hex(id.as_bytes())?,
    })
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn to_io(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => nix::Error::ENOSPC.into(),
        _ => io::Error::other(error),
    }
}
