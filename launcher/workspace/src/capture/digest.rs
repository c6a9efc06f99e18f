//! The digest of a workspace, for the receipt.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::place::bytes_of;
use super::record::{Kind, OWNER_MAY_RUN, Record};

const HEADER: &[u8] = b"doberman input 1\0";
/// What a file with secrets has in place of its hash.
const NO_HASH: [u8; 32] = [0; 32];

/// The same files give the same digest, wherever and whenever they were checked out.
pub fn of(records: &[Record]) -> String {
    let mut sorted: Vec<_> = records
        .iter()
        .filter(|record| record.is_in_work_tree() && !record.is_directory())
        .collect();
    sorted.sort_by_key(|record| bytes_of(&record.path));
    let mut text = HEADER.to_vec();
    for record in sorted {
        text.extend_from_slice(bytes_of(&record.path));
        text.push(0);
        if let Kind::Symlink(target) = &record.kind {
            text.push(b'l');
            text.extend_from_slice(bytes_of(target));
            text.push(0);
        } else {
            let is_executable = record.mode & OWNER_MAY_RUN != 0;
            let sha256 = record.summary.and_then(|summary| summary.sha256);
            text.push(if is_executable { b'x' } else { b'f' });
            text.extend_from_slice(&record.size.to_be_bytes());
            text.extend_from_slice(&sha256.unwrap_or(NO_HASH));
        }
    }
    HEXLOWER.encode(&Sha256::digest(text))
}
