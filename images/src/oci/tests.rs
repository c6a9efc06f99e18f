//! Layers that no well-behaved tool writes. Ordinary ones are compared with umoci end to end.

use std::path::Path;

use doberman_host::{Notice, Notices};
use tar::EntryType;

use crate::disk::{Kind, Tree};
use crate::{Error, Store};

/// A layer from words: `dir/`, `file`, `symlink->target` or `hardlink=target`.
fn layer(members: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for member in members.split_whitespace() {
        let (kind, (path, target)) = match (member.split_once("->"), member.split_once('=')) {
            (Some(link), _) => (EntryType::Symlink, link),
            (_, Some(link)) => (EntryType::Link, link),
            _ if member.ends_with('/') => (EntryType::Directory, (member, "")),
            _ => (EntryType::Regular, (member, "")),
        };
        let content = if kind.is_file() { "content" } else { "" };
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn flatten(layers: &[Vec<u8>]) -> Result<Tree, Error> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Notices::to(drop)).unwrap();
    super::flatten(
        &store,
        &layers
            .iter()
            .map(|layer| store.put_blob(layer).unwrap())
            .collect::<Vec<_>>(),
    )
}

/// The paths of the regular files that the layers leave.
fn files(layers: &[&str]) -> String {
    let tree = flatten(
        &layers
            .iter()
            .map(|members| layer(members))
            .collect::<Vec<_>>(),
    )
    .unwrap();
    let (mut pending, mut files) = (vec![(Path::new("").to_owned(), Tree::ROOT)], Vec::new());
    while let Some((path, node)) = pending.pop() {
        pending.extend(
            tree.children(node)
                .rev()
                .map(|(name, child)| (path.join(name), child)),
        );
        if matches!(tree.kind(node), Kind::File(_)) {
            files.push(path.display().to_string());
        }
    }
    files.join(" ")
}

#[test]
fn no_path_or_link_leads_out_of_the_root() {
    assert_eq!(
        files(&["../../a /b up->../../.. up/c abs->/etc abs/d e=../../a"]),
        "a b c e etc/d"
    );
}

#[test]
fn a_whiteout_hides_lower_layers_only_wherever_it_stands() {
    assert_eq!(
        files(&["d/old d/sub/old", "d/sub/new d/.wh..wh..opq d/later"]),
        "d/later d/sub/new"
    );
    assert_eq!(
        files(&["a b", "a .wh.a .wh.b .wh.absent missing/.wh.x .wh... .wh.."]),
        "a"
    );
    assert_eq!(
        files(&["real/kept d->real", "d/ d/.wh..wh..opq"]),
        "real/kept"
    );
}

#[test]
fn a_hard_link_keeps_its_file_when_the_first_name_goes() {
    assert_eq!(files(&["a b=a", ".wh.a c=b"]), "b c");
}

#[test]
fn a_broken_layer_is_refused() {
    let broken = [
        layer("a->b b->a a/x"),
        layer("a=nowhere"),
        layer("a a/below"),
        layer("d/ a=d"),
    ];
    for bytes in broken.into_iter().chain([
        layer("a")[..515].to_vec(),
        vec![b'x'; 2000],
        vec![0x1F, 0x8B, 8, 0, 0],
    ]) {
        assert!(matches!(flatten(&[bytes]), Err(Error::Malformed { .. })));
    }
}

#[test]
fn gnu_tars_sparse_files_and_long_names_with_newlines_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let name = "line\n".repeat(40);
    let script = "truncate -s 1M sparse; echo end >>sparse; echo named >\"$0\"
        tar -cSf layer --format=gnu sparse; tar -cf pax --format=pax \"$0\"; tar -Af layer pax; cat layer";
    let made = std::process::Command::new("sh")
        .args(["-ec", script, &name])
        .current_dir(&folder)
        .output();
    let tree = flatten(&[made.unwrap().stdout]).unwrap();
    let size = |path: &str| match tree.kind(tree.find(Path::new(path)).unwrap()) {
        Kind::File(content) => content.size(),
        other => panic!("{other:?}"),
    };
    assert_eq!((size("sparse"), size(&name)), ((1 << 20) + 4, 6));
}

#[test]
fn unpacking_tells_how_far_it_is_and_that_it_is_over() {
    let folder = tempfile::tempdir().unwrap();
    let (sender, told) = std::sync::mpsc::channel();
    let notices = Notices::to(move |notice| sender.send(notice).unwrap());
    let store = Store::open(folder.path(), notices).unwrap();
    let packed = zstd::encode_all(&layer("a")[..], 0).unwrap();
    super::flatten(&store, &[store.put_blob(&packed).unwrap()]).unwrap();
    let complete = Notice::Progress {
        label: "unpacking",
        done_bytes: packed.len() as u64,
        total_bytes: packed.len() as u64,
    };
    let told: Vec<_> = told.try_iter().collect();
    assert!(told.ends_with(&[complete, Notice::Finished]), "{told:?}");
}
