//! The guest's files with secrets. `doberman sync` adds to them, and nothing takes one away.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use secrecy::SecretSlice;

/// Each path is as the guest sees it.
#[derive(Default)]
pub struct SecretFiles(Mutex<Files>);

#[derive(Default)]
struct Files {
    sealed: Vec<Arc<SealedFile>>,
    /// Those that hold fake values.
    masked: HashSet<PathBuf>,
}

pub struct SealedFile {
    pub path: PathBuf,
    pub bytes: SecretSlice<u8>,
}

impl SecretFiles {
    /// Gives the number by which the guest asks for it.
    pub fn seal(&self, path: &Path, bytes: &[u8]) -> usize {
        let sealed = &mut self.files().sealed;
        sealed.push(Arc::new(SealedFile {
            path: path.to_owned(),
            bytes: bytes.to_vec().into(),
        }));
        sealed.len() - 1
    }

    pub fn mask(&self, path: &Path) {
        self.files().masked.insert(path.to_owned());
    }

    pub fn sealed(&self, number: usize) -> Option<Arc<SealedFile>> {
        self.files().sealed.get(number).cloned()
    }

    /// Of the sealed files and the masked ones.
    pub fn paths(&self) -> HashSet<PathBuf> {
        let files = self.files();
        let sealed = files.sealed.iter().map(|file| &file.path);
        sealed.chain(&files.masked).cloned().collect()
    }

    pub fn is_masked(&self, path: &Path) -> bool {
        self.files().masked.contains(path)
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
