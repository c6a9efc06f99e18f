//! Builds the disk that is cached: every clean file, and nothing of a file with secrets.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;

use doberman_images::disk::{Content, Disk, NodeId};
use doberman_secrets::Finding;
use rayon::prelude::*;

use super::Error;
use super::entry::{Entry, Kind, Origin, Role, Summary, bytes_of, group_hard_links, open_file};
use super::git::ObjectId;
use super::inspect::{CHUNK, Inspector, read_as_listed};
use super::layer::Layer;
use super::manifest::{self, Fate};

type Outcome = (Fate, Option<Summary>);

struct Filler<'a> {
    inspector: &'a Inspector<'a>,
    disk: Disk,
}

/// Writes the disk at `path`, and returns its manifest.
pub fn build(entries: &[Entry], inspector: &Inspector, path: &Path) -> Result<Vec<u8>, Error> {
    let mut layer = Layer::new()?;
    for entry in entries
        .iter()
        .filter(|entry| !matches!(entry.kind, Kind::File(_)))
    {
        layer.add_structure(entry)?;
    }
    let (mut files, mut objects) = (Vec::new(), Vec::new());
    for group in group_hard_links(entries, 0..entries.len()) {
        let mut node = None;
        for entry in group
            .iter()
            .map(|position| &entries[*position])
            .filter(|entry| is_cacheable(entry))
        {
            match node {
                Some(node) => layer.link(entry, node)?,
                None => node = Some(layer.add_file(entry, Content::Later(entry.size))?),
            }
        }
        if entries[group[0]].role == Role::GitObject {
            &mut objects
        } else {
            &mut files
        }
        .push((group, node));
    }
    let filler = Filler {
        inspector,
        disk: layer.write(path)?,
    };

    let mut outcomes: Vec<Outcome> = vec![(Fate::Stored, None); entries.len()];
    let judged: Result<Vec<Outcome>, Error> = files
        .par_iter()
        .map_init(Vec::new, |buffer, (group, node)| {
            filler.fill_file(
                &group
                    .iter()
                    .map(|position| &entries[*position])
                    .collect::<Vec<_>>(),
                *node,
                buffer,
            )
        })
        .collect();
    for ((group, _), (fate, summary)) in files.iter().zip(judged?) {
        for position in group {
            let is_irrelevant = fate == Fate::Stored && entries[*position].role == Role::Candidate;
            outcomes[*position] = (
                if is_irrelevant {
                    Fate::Irrelevant
                } else {
                    fate
                },
                summary,
            );
        }
    }

    let secret_blobs = entries
        .iter()
        .zip(&outcomes)
        .filter_map(|(entry, (fate, _))| match entry.role {
            Role::Tracked { id, .. } if *fate == Fate::Secret => Some(id),
            _ => None,
        });
    let secret_blobs = secret_blobs.collect();
    let copied: Result<Vec<Fate>, Error> = objects
        .par_iter()
        .map_init(Vec::new, |buffer, (group, node)| {
            filler.fill_object(&entries[group[0]], *node, &secret_blobs, buffer)
        })
        .collect();
    for ((group, _), fate) in objects.iter().zip(copied?) {
        outcomes[group[0]].0 = fate;
    }
    Ok(manifest::encode(entries, &outcomes))
}

fn is_cacheable(entry: &Entry) -> bool {
    entry.role != Role::Candidate && !matches!(entry.kind, Kind::File(Origin::Made(_)))
}

impl Filler<'_> {
    fn fill_file(
        &self,
        names: &[&Entry],
        node: Option<NodeId>,
        buffer: &mut Vec<u8>,
    ) -> Result<Outcome, Error> {
        let entry = names[0];
        if let Kind::File(Origin::Made(_)) = entry.kind {
            return Ok((Fate::Unsettled, None));
        }
        let is_settled = match &entry.kind {
            Kind::File(Origin::Host(_, stamp)) => stamp.wait_until_settled(),
            _ => true,
        };
        let mut written = Ok(());
        let mut reached = 0;
        let verdict = self.inspector.stream(names, buffer, |offset, bytes| {
            if let (Some(node), Ok(())) = (node, &written) {
                written = self.disk.fill(node, offset, bytes);
                reached = offset + bytes.len() as u64;
            }
        });
        written?;
        let fate = match verdict.map_err(Error::reading(&entry.path))? {
            Some(verdict) if !matches!(verdict.finding, Finding::Clean) => Fate::Secret,
            Some(verdict) if is_settled => return Ok((Fate::Stored, Some(verdict.summary))),
            Some(_) | None => Fate::Unsettled,
        };
        if let Some(node) = node {
            self.wipe(node, reached)?;
        }
        Ok((fate, None))
    }

    fn fill_object(
        &self,
        entry: &Entry,
        node: Option<NodeId>,
        secret_blobs: &HashSet<ObjectId>,
        buffer: &mut Vec<u8>,
    ) -> Result<Fate, Error> {
        let Some(node) = node.filter(|_| !holds_any(entry, secret_blobs)) else {
            return Ok(Fate::Secret);
        };
        buffer.resize(CHUNK, 0);
        let copied = read_as_listed(entry, |reader| {
            let mut offset = 0;
            while offset < entry.size {
                let length =
                    usize::try_from(entry.size - offset).map_or(CHUNK, |left| left.min(CHUNK));
                reader.read_exact(&mut buffer[..length])?;
                if let Err(error) = self.disk.fill(node, offset, &buffer[..length]) {
                    return Ok(Err(error));
                }
                offset += length as u64;
            }
            Ok(Ok(()))
        });
        Ok(copied
            .map_err(Error::reading(&entry.path))?
            .transpose()?
            .map_or(Fate::Unsettled, |()| Fate::Stored))
    }

    fn wipe(&self, node: NodeId, length: u64) -> Result<(), Error> {
        let zeros = vec![0; usize::try_from(length).map_or(CHUNK, |length| length.min(CHUNK))];
        for offset in (0..length).step_by(CHUNK) {
            self.disk.fill(
                node,
                offset,
                &zeros[..usize::try_from(length - offset).map_or(CHUNK, |left| left.min(CHUNK))],
            )?;
        }
        Ok(())
    }
}

/// Whether a loose object is, or a pack holds, one of the blobs. A pack whose index is unreadable may.
fn holds_any(object: &Entry, blobs: &HashSet<ObjectId>) -> bool {
    let Kind::File(Origin::Host(path, _)) = &object.kind else {
        return false;
    };
    if blobs.is_empty() {
        return false;
    }
    match path.extension().and_then(OsStr::to_str) {
        Some("pack") => {
            let mut index = Vec::new();
            let read = open_file(&path.with_extension("idx"))
                .and_then(|(mut file, _)| std::io::Read::read_to_end(&mut file, &mut index));
            read.is_err()
                || blobs
                    .iter()
                    .any(|id| memchr::memmem::find(&index, id.as_bytes()).is_some())
        }
        Some(_) => false,
        None => {
            let mut names = bytes_of(path).rsplit(|byte| *byte == b'/');
            let (rest, start) = (
                names.next().unwrap_or_default(),
                names.next().unwrap_or_default(),
            );
            ObjectId::from_hex(&[start, rest].concat()).is_some_and(|id| blobs.contains(&id))
        }
    }
}
