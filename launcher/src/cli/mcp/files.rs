//! The tools that read and write files. They run the guest's own `cat` as the workload, so a path means what it means
//! to a command, a sealed file taints, and the host opens nothing.

use std::time::Duration;

use doberman_client::Output as Stream;
use doberman_host::Failure;
use doberman_protocol::Wiring;
use doberman_secrets::MARKER_PREFIX;
use doberman_session::Session;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::RwLock;

use super::command::{end_of, start};
use super::fit::{Fit, Output};
use super::tools::{Edit, Read, Write};

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// Linux's `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;
/// Of what a script says on stderr, this much is read.
const MAX_COMPLAINT_BYTES: usize = 64 << 10;
/// A pipe or a device could keep a script waiting for ever.
const PATIENCE: Duration = Duration::from_mins(2);

// Each gets the path as `$1`.
const READ_SCRIPT: &str = r#"[ -e "$1" ] || { echo "there is no such file" >&2; exit 1; }
[ -f "$1" ] || { echo "it is a directory, or no regular file" >&2; exit 1; }
exec cat <"$1""#;
const WRITE_SCRIPT: &str =
    r#"case $1 in ?*/*) mkdir -p -- "${1%/*}" || exit; esac; exec cat >"$1""#;

pub struct Files<'a> {
    session: &'a Session,
    /// Models send several edits of one file at once, and none may undo another.
    turn: RwLock<()>,
}

impl<'a> Files<'a> {
    pub fn of(session: &'a Session) -> Self {
        Self {
            session,
            turn: RwLock::new(()),
        }
    }

    pub async fn read(&self, read: Read) -> Result<Output, Failure> {
        let _turn = self.turn.read().await;
        let text = self.load(&read.path).await?;
        Ok(Output::success(text, Fit::FromLine(read.from_line)))
    }

    pub async fn write(&self, write: Write) -> Result<Output, Failure> {
        check_size(write.content.len())?;
        check_no_marker(&write.content)?;
        let _turn = self.turn.write().await;
        self.store(&write.path, &write.content).await
    }

    pub async fn edit(&self, edit: Edit) -> Result<Output, Failure> {
        let _turn = self.turn.write().await;
        let text = self.load(&edit.path).await?;
        let edited = replace_once(&text, &edit.old_text, &edit.new_text)?;
        if !text.contains(MARKER_PREFIX) {
            check_no_marker(&edited)?;
        }
        check_size(edited.len())?;
        let stored = self.store(&edit.path, &edited).await;
        if stored.is_err() {
            // A full disk has left half a file, and the model does not have the rest.
            let _ = self.store(&edit.path, &text).await;
        }
        stored
    }

    async fn load(&self, path: &str) -> Result<String, Failure> {
        let bytes = self.run_script("read", READ_SCRIPT, path, "").await?;
        let text = String::from_utf8(bytes).ok();
        text.filter(|text| !text.contains('\0')).ok_or_else(|| {
            Failure::new(
                format!("{path} is not text in UTF-8"),
                "work on it with a command",
            )
        })
    }

    async fn store(&self, path: &str, content: &str) -> Result<Output, Failure> {
        self.run_script("write", WRITE_SCRIPT, path, content)
            .await?;
        let done = format!("{path} now has {} bytes", content.len());
        Ok(Output::success(done, Fit::Ends))
    }

    /// Returns the script's stdout.
    async fn run_script(
        &self,
        verb: &str,
        script: &str,
        path: &str,
        input: &str,
    ) -> Result<Vec<u8>, Failure> {
        check_path(path)?;
        let hint = "a path is relative to the project's directory, or absolute in the sandbox";
        let failed = |why: &str| Failure::new(format!("cannot {verb} {path}: {why}"), hint);

        let mut job = start(
            self.session,
            &["sh", "-c", script, "sh", path],
            Wiring::Pipes,
        )
        .await?;
        let feed = async {
            // A script that stops reading says why itself.
            let _ = job.stdin.write_all(input.as_bytes()).await;
            let _ = job.stdin.shutdown().await;
            Ok(())
        };
        let streams = async {
            tokio::try_join!(
                feed,
                read_within(&mut job.stdout, MAX_FILE_BYTES),
                read_within(&mut job.stderr, MAX_COMPLAINT_BYTES),
            )
        };
        let streams = tokio::time::timeout(PATIENCE, streams).await;
        let ((), stdout, stderr) = streams.map_err(|_| failed("it took too long"))??;

        let end = tokio::time::timeout(PATIENCE, end_of(job)).await;
        let end = end.map_err(|_| failed("it took too long"))??;
        if let Some(failure) = end.failure(Some("sh")) {
            return Err(failure);
        }
        if end.status() != 0 {
            return Err(failed(String::from_utf8_lossy(&stderr).trim()));
        }
        Ok(stdout)
    }
}

async fn read_within(stream: &mut Stream, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    // A stream that breaks must not pass for a short file.
    let read = stream.take(limit as u64 + 1).read_to_end(&mut bytes).await;
    read.map_err(|_| Failure::of(&doberman_session::guest::Error::Closed))?;
    if bytes.len() > limit {
        return Err(too_large());
    }
    Ok(bytes)
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_FILE_BYTES {
        return Err(too_large());
    }
    Ok(())
}

fn too_large() -> Failure {
    Failure::new("the file is larger than 8 MiB", "work on it with a command")
}

fn check_path(path: &str) -> Result<(), Failure> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(Failure::new(
            "that is no path",
            "give 1 to 4,096 bytes, without a zero among them",
        ));
    }
    Ok(())
}

/// The model would write what it saw in a secret's place over the secret.
fn check_no_marker(content: &str) -> Result<(), Failure> {
    if content.contains(MARKER_PREFIX) {
        return Err(Failure::new(
            "the text has a redaction marker, which is not what the file holds there; nothing was written",
            "edit only the passages around the marker",
        ));
    }
    Ok(())
}

fn replace_once(text: &str, old: &str, new: &str) -> Result<String, Failure> {
    // Models write LF, whatever the file has.
    let is_all_crlf = text.contains("\r\n") && !text.replace("\r\n", "").contains('\n');
    let as_in_file = |passage: &str| {
        if is_all_crlf {
            passage.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            passage.to_owned()
        }
    };
    let old = as_in_file(old);
    let first = text.find(&old);
    if first.is_none() {
        return Err(Failure::new(
            "old_text is not in the file; nothing was written",
            "read the file again, and quote it exactly, without any redaction marker",
        ));
    }
    if first != text.rfind(&old) {
        return Err(Failure::new(
            "old_text is in the file more than once; nothing was written",
            "quote more of the lines around it",
        ));
    }
    Ok(text.replacen(&old, &as_in_file(new), 1))
}

#[cfg(test)]
mod tests {
    use super::replace_once;

    #[test]
    fn an_edit_has_exactly_one_place() {
        assert_eq!(replace_once("a b c", "b", "x").unwrap(), "a x c");
        for (text, old) in [("a b", "c"), ("a a", "a"), ("aaa", "aa"), ("a", "")] {
            assert!(replace_once(text, old, "x").is_err(), "{old} in {text}");
        }
    }

    #[test]
    fn an_edit_keeps_the_files_line_ends() {
        let edited = |text| replace_once(text, "a\nb", "x\ny").unwrap();
        assert_eq!(edited("a\r\nb\r\n"), "x\r\ny\r\n");
        assert_eq!(edited("a\nb\r\n"), "x\ny\r\n");
    }
}
