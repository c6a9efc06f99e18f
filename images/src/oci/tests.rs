//! Layers and documents that no well-behaved tool writes. Ordinary ones are compared with umoci end to end.

use std::path::Path;

use doberman_host::{Notice, Notices};
use serde_json::json;
use tar::EntryType;

use super::manifest::{self, Target};
use super::{config, document};
use crate::digest::Digest;
use crate::disk::{Kind, Tree};
use crate::error::Error;
use crate::store::Store;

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

#[test]
fn a_sloppy_index_leads_to_the_least_demanding_manifest_for_this_platform() {
    let digests = [b"a", b"b", b"c", b"d"].map(|bytes| Digest::of(bytes));
    let platform = |architecture, variant| json!({ "os": "linux", "architecture": architecture, "variant": variant, "features": 1 });
    let manifests = [
        json!({ "digest": digests[0], "annotations": null }),
        json!({ "digest": digests[1], "platform": platform("arm64", None) }),
        json!({ "digest": digests[2], "platform": platform("amd64", Some("v3")) }),
        json!({ "digest": digests[3], "platform": platform("amd64", None) }),
    ];
    let chosen = |listed: &[serde_json::Value]| {
        let index = json!({ "manifests": listed }).to_string();
        match Target::parse(index.as_bytes())? {
            Target::Index { chosen } => Ok(chosen),
            Target::Manifest(_) => panic!("it is an index"),
        }
    };
    assert_eq!(chosen(&manifests).unwrap(), digests[3]);
    assert_eq!(chosen(&manifests[..2]).unwrap(), digests[0]);
    assert!(matches!(
        chosen(&manifests[1..2]),
        Err(Error::Platform { .. })
    ));
}

#[test]
fn a_manifest_needs_only_digests_and_sizes() {
    let digest = Digest::of(b"a");
    let shouted = format!("sha256:{}", digest.hex().to_uppercase());
    let docker = "application/vnd.docker.image.rootfs.diff.tar.gzip";
    let sloppy = json!({
        "config": { "digest": shouted, "size": 1 },
        "layers": [{ "mediaType": docker, "digest": digest, "size": 1, "annotations": { "a": 1 } }],
    });
    let parsed = document::parse_manifest(sloppy.to_string().as_bytes()).unwrap();
    let blobs = manifest::blobs(&parsed).map(|blob| manifest::digest(blob).unwrap());
    assert_eq!(blobs.collect::<Vec<_>>(), [digest, digest]);

    let config = json!({ "digest": digest, "size": 1 });
    for broken in [
        json!([]),
        json!({ "config": config }),
        json!({ "config": config, "layers": [7] }),
        json!({ "config": config, "layers": [{ "digest": digest }] }),
        json!({ "config": config, "layers": [{ "digest": "sha256:../a", "size": 1 }] }),
    ] {
        let parsed = Target::parse(broken.to_string().as_bytes());
        assert!(matches!(parsed, Err(Error::Malformed { .. })), "{broken}");
    }
}

#[test]
fn a_configuration_is_not_refused_for_what_is_never_used() {
    let sloppy = json!({
        "os": "linux",
        "architecture": "amd64",
        "created": 0,
        "config": { "Cmd": "sh", "Labels": { "a": null }, "Env": ["A=1", null, "B", "=2", "C=\0"] },
    });
    let parsed = document::parse_config(sloppy.to_string().as_bytes()).unwrap();
    config::check_platform(&parsed).unwrap();
    assert_eq!(config::env(&parsed), [("A".into(), "1".into())]);

    let bare = document::parse_config(br#"{"config":null}"#).unwrap();
    assert!(config::check_platform(&bare).is_err());
}

/// Profiles pin the digests of these bytes.
#[test]
fn the_documents_of_a_made_image_never_change() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Notices::to(drop)).unwrap();
    let layer = Digest::of(b"layer");
    let mut made = config::new();
    let env = [("B".into(), "1".into()), ("A".into(), "2".into())];
    config::set_env(&mut made, &env);
    config::add_layer(&mut made, layer);
    let config = String::from_utf8(document::encode(&made)).unwrap();
    let expected = [
        r#"{"architecture":"amd64","config":{"Env":["B=1","A=2"]},"os":"linux","#,
        r#""rootfs":{"diff_ids":["LAYER"],"type":"layers"}}"#,
    ];
    assert_eq!(
        config,
        expected.concat().replace("LAYER", &layer.to_string())
    );

    let described = manifest::describe_layer(&store.put_blob(b"layer").unwrap()).unwrap();
    let made = document::encode(&manifest::new(b"{}", vec![described]));
    let expected = [
        r#"{"config":{"digest":"CONFIG","mediaType":"application/vnd.oci.image.config.v1+json","size":2},"#,
        r#""layers":[{"digest":"LAYER","mediaType":"application/vnd.oci.image.layer.v1.tar","size":5}],"#,
        r#""mediaType":"application/vnd.oci.image.manifest.v1+json","schemaVersion":2}"#,
    ];
    let expected = expected.concat().replace("LAYER", &layer.to_string());
    let expected = expected.replace("CONFIG", &Digest::of(b"{}").to_string());
    assert_eq!(String::from_utf8(made).unwrap(), expected);
}
