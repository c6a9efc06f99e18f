//! `doberman image`, against a real registry and images made by umoci and skopeo.

mod guests;
mod hostile;
pub mod registry;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use doberman_images::{Digest, Store};
use serde_json::{Value, json};

use self::registry::Registry;
use crate::clients::site::{Response, Site};
use crate::harness::{BINARY, Ran, Running, User, entries, random, write};

/// A user with a store of their own, and the layout that `layers.sh` makes.
struct Owner(User);

impl Owner {
    fn new() -> Self {
        let owner = Self(User::new());
        owner.sh(include_str!("images/layers.sh"));
        owner
    }

    fn sh(&self, script: &str) -> String {
        Ran::of(self.0.program("bash").args(["-euc", script]))
            .success()
            .stdout
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self
            .0
            .command(["image"].into_iter().chain(arguments.split(' ')));
        command
            .env("XDG_DATA_HOME", self.0.path("data"))
            .env("DOCKER_CONFIG", self.0.path("docker"));
        command
    }

    fn image(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    fn open(&self, name: &str) -> doberman_images::Image {
        Store::open(
            &self.0.path("data/doberman/store"),
            doberman_host::Notices::to(drop),
        )
        .unwrap()
        .stored_image(name)
        .unwrap()
        .unwrap()
    }

    fn stored(&self, directory: &str) -> Vec<PathBuf> {
        entries(&self.0.path("data/doberman/store/v1").join(directory))
    }

    /// The digest of a tag's manifest in the layout.
    fn digest(&self, tag: &str) -> Digest {
        Digest::of(
            self.sh(&format!("skopeo inspect --raw oci:layout:{tag}"))
                .as_bytes(),
        )
    }

    /// Adds an index of tags by architecture to the layout.
    fn add_index(&self, tag: &str, platforms: &[(&str, &str)]) {
        let describe = |kind: &str, digest: Digest| {
            let size = fs::metadata(self.0.path("layout/blobs/sha256").join(digest.hex()))
                .unwrap()
                .len();
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}.v1+json"), "digest": digest, "size": size })
        };
        let manifests = platforms.iter().map(|(architecture, tag)| {
            let mut manifest = describe("manifest", self.digest(tag));
            manifest["platform"] = json!({ "os": "linux", "architecture": architecture });
            manifest
        });
        let index =
            json!({ "schemaVersion": 2, "manifests": manifests.collect::<Vec<_>>() }).to_string();
        let digest = Digest::of(index.as_bytes());
        write(
            &self.0.path("layout/blobs/sha256").join(digest.hex()),
            index,
        );
        let mut entry = describe("index", digest);
        entry["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        let mut top: Value =
            serde_json::from_slice(&fs::read(self.0.path("layout/index.json")).unwrap()).unwrap();
        top["manifests"].as_array_mut().unwrap().push(entry);
        write(&self.0.path("layout/index.json"), top.to_string());
    }
}

fn push(owner: &Owner, flags: &str, tag: &str, target: &str) {
    owner.sh(&format!("skopeo --insecure-policy copy -q --all --dest-tls-verify=false {flags} oci:layout:{tag} docker://{target}"));
}

#[test]
fn every_archive_format_flattens_as_umoci_does() {
    let owner = Owner::new();
    owner.sh("copy() { skopeo --insecure-policy copy -q oci:layout:one \"$@\"; }
        copy oci:zstd:one --dest-compress-format zstd; copy oci-archive:Archive.tar; copy docker-archive:saved.tar:saved:1
        gzip saved.tar");
    assert_eq!(
        owner
            .image("import layout plain --tag one")
            .success()
            .stdout,
        format!("plain@{}\n", owner.digest("one"))
    );
    let image = owner.open("plain");
    assert!(
        image
            .env
            .contains(&("GREETING".into(), "hello there".into()))
    );

    let disk = image.disk.display();
    let facts = owner.sh(&format!(
        "PATH=$PATH:/sbin; e2fsck -fn {disk} >&2; mkdir ours; debugfs -R 'rdump / ours' {disk}; rmdir ours/lost+found
        list() {{ (cd $1; find . -mindepth 1 ! -type p -printf '%p %y %l ' -type f -printf '%s %T@' -o -true | tr ' ' '\\n' | sort); }}
        diff -r --no-dereference -x pipe ours bundle/rootfs >&2; diff <(list ours) <(list bundle/rootfs) >&2
        for ask in 'stat usr/bin/linked' 'stat pipe' 'stat now-a-directory' 'ea_get -x random user.colour'; do debugfs -R \"$ask\" {disk}; done"
    ));
    for fact in [
        "04755",
        "Links: 2",
        "Type: FIFO",
        "0700",
        "62 72 6f 77 6e 0a 6c 69 6e 65",
    ] {
        assert!(facts.contains(fact), "{fact} in {facts}");
    }

    for file in ["zstd", "Archive.tar", "saved.tar.gz"] {
        let imported = owner
            .image(&format!("import {file} --json"))
            .success()
            .json();
        assert_eq!(
            owner
                .open(imported["images"][0]["name"].as_str().unwrap())
                .disk_digest,
            image.disk_digest,
            "{file}"
        );
    }
    let listed = owner.image("list").success().stdout;
    assert!(
        ["archive ", "saved:1 ", "zstd "]
            .iter()
            .all(|name| listed.contains(name)),
        "{listed}"
    );
}

#[test]
fn a_tag_is_resolved_once_and_moves_only_on_update() {
    let owner = Owner::new();
    let registry = Registry::start(&owner.0, None);
    let name = format!("{}/app:1", registry.address);
    owner.add_index("both", &[("arm64", "two"), ("amd64", "one")]);
    push(&owner, "", "both", &name);
    let first = format!("{name}@{}", owner.digest("both"));
    let greeting = |name: &str| {
        owner
            .open(name)
            .env
            .into_iter()
            .find(|(key, _)| key == "GREETING")
            .unwrap()
            .1
    };

    let mut racing = [(); 3].map(|()| Running::of(&mut owner.command(&format!("pull {name}"))));
    let pulls = racing.each_mut().map(|pull| {
        pull.finish()
            .success()
            .says(&format!("image = \"{first}\""))
    });
    assert_eq!(
        pulls
            .iter()
            .filter(|pull| pull.stderr.contains("pulling"))
            .count(),
        1
    );
    assert_eq!(greeting(&first), "hello there");

    push(&owner, "--format v2s2", "two", &name);
    assert_eq!(
        owner
            .image(&format!("pull {name}"))
            .success()
            .says("already pinned")
            .stdout
            .trim(),
        first
    );
    owner
        .image(&format!("update {name}"))
        .success()
        .says("was at");
    drop(registry);
    owner
        .image(&format!("update {name}"))
        .refuses("cannot pull");
    assert_eq!(
        (greeting(&name), greeting(&first)),
        ("two".into(), "hello there".into())
    );

    owner
        .image(&format!("rm {name} unknown"))
        .refuses("no image");
    let in_use = owner.open(&name);
    owner.image(&format!("rm {name} {first}")).success();
    assert_eq!(
        owner.image("list --json").success().json()["images"],
        json!([])
    );
    assert!(owner.stored("pinned/blobs").is_empty());
    assert_eq!(
        owner.stored("pinned/disks"),
        [in_use.disk.parent().unwrap()]
    );
}

#[test]
fn a_stored_login_is_used_and_each_refusal_says_what_to_do() {
    let (owner, password) = (Owner::new(), random(24));
    let registry = Registry::start(&owner.0, Some(&password));
    let address = &registry.address;
    owner.sh("umoci config --image layout:one --tag arm --architecture arm64");
    owner.add_index("arms", &[("arm64", "arm")]);
    for tag in ["one", "arm", "arms"] {
        push(
            &owner,
            &format!("--dest-creds me:{password}"),
            tag,
            &format!("{address}/app:{tag}"),
        );
    }
    let log_in = |password: &str| {
        let auth = data_encoding::BASE64.encode(format!("me:{password}").as_bytes());
        write(
            &owner.0.path("docker/config.json"),
            json!({ "auths": { address: { "auth": auth } } }).to_string(),
        );
    };
    let pull = |rest: &str| owner.image(&format!("pull {address}/{rest}"));

    pull("app:one")
        .refuses("without a login")
        .says("docker login");
    log_in("wrong");
    pull("app:one").refuses("refused your login");
    log_in(&password);
    pull("app:absent").refuses("no image");
    pull(&format!("app@{}", Digest::of(b"other"))).refuses("no image");
    pull("app:arm").refuses("linux/arm64, not linux/amd64");
    pull("app:arms").refuses("linux/arm64, not linux/amd64");
    pull("App").refuses("not an image reference");
    assert!(
        !pull(&format!("app@{}", owner.digest("one")))
            .success()
            .stderr
            .contains(&password)
    );
}

#[test]
fn a_cut_altered_or_overlong_download_leaves_the_store_sound() {
    let owner = Owner::new();
    let (blobs, manifest, fault) = (
        owner.0.path("layout/blobs/sha256"),
        owner.digest("one"),
        Arc::new(AtomicU8::new(0)),
    );
    let chosen = fault.clone();
    let site = Site::plain(move |request| {
        let hex = request
            .path
            .split_once("blobs/sha256:")
            .map_or(manifest.hex(), |(_, hex)| hex.into());
        let mut bytes = fs::read(blobs.join(hex)).unwrap();
        match (bytes.len() > 100_000).then(|| chosen.load(Ordering::SeqCst)) {
            Some(0) => return Response::new(200, bytes).cut(),
            Some(1) => bytes[5000] ^= 1,
            Some(2) => bytes.push(0),
            _ => {}
        }
        Response::new(200, bytes)
    });
    let pull = format!("pull 127.0.0.1:{}/app", site.port);

    owner
        .image(&format!("{pull}@{}", owner.digest("two")))
        .refuses("wrong digest");
    for complaint in ["was cut", "wrong digest", "longer than"] {
        owner.image(&pull).refuses(complaint);
        assert!(owner.stored("pins").is_empty() && owner.stored("drafts").is_empty());
        fault.fetch_add(1, Ordering::SeqCst);
    }
    owner.image(&pull).success();
}

#[test]
fn a_pull_outlasts_a_busy_registry_and_resumes_a_cut_layer() {
    let owner = Owner::new();
    let (blobs, manifest) = (owner.0.path("layout/blobs/sha256"), owner.digest("one"));
    let asked = std::sync::Mutex::new(Vec::new());
    let site = Site::plain(move |request| {
        let mut asked = asked.lock().unwrap();
        asked.push(request.path.clone());
        let tries = asked.iter().filter(|path| **path == request.path).count();
        let hex = request.path.split_once("blobs/sha256:");
        let bytes = fs::read(blobs.join(hex.map_or(manifest.hex(), |(_, hex)| hex.into())));
        let bytes = bytes.unwrap();
        let start = request.header("range").strip_prefix("bytes=");
        let start: Option<usize> = start.map(|it| it.trim_end_matches('-').parse().unwrap());
        match (tries, start) {
            (1, _) if hex.is_some() => Response::new(503, "busy"),
            (1, _) => Response::new(429, r#"{"errors":[{"code":"TOOMANYREQUESTS"}]}"#),
            (2, _) if bytes.len() > 100_000 => Response::new(200, bytes).cut(),
            (3, Some(start)) => Response::new(206, &bytes[start..]).cut(),
            (_, Some(start)) => Response::new(206, &bytes[start..]),
            _ => Response::new(200, bytes),
        }
    });
    let pulled = owner.image(&format!("pull 127.0.0.1:{}/app", site.port));
    let pulled = pulled.success().says("trying again");
    assert!(pulled.stdout.contains(&manifest.to_string()), "{pulled:?}");
    let requests = site.requests();
    let ranges = requests.iter().map(|request| request.header("range"));
    let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
    ranges.dedup();
    assert_eq!(ranges.len(), 2, "{ranges:?}");
}

#[test]
fn a_corrupt_disk_is_reported_and_then_made_again_from_its_layers() {
    let owner = Owner::new();
    owner.image("import layout app --tag one").success();
    let (disk, digest) = (owner.open("app").disk, owner.open("app").disk_digest);
    fs::set_permissions(&disk, fs::Permissions::from_mode(0o644)).unwrap();
    owner.sh(&format!(
        "printf x | dd of={} bs=1 seek=99999 conv=notrunc",
        disk.display()
    ));

    owner.image("pull app").refuses("is corrupt");
    owner.image("pull app").success();
    assert_eq!(owner.open("app").disk_digest, digest);
}

#[test]
fn a_bad_import_is_refused() {
    let owner = Owner::new();
    owner.image("import absent").refuses("absent");
    owner
        .image("import repo")
        .refuses("neither an OCI layout nor");
    owner
        .image("import bundle/rootfs/random")
        .refuses("neither an OCI layout nor");
    owner.image("import layout").refuses("--tag");
    owner.image("import layout --tag three").refuses("\"two\"");
    owner
        .image("import layout kernel --tag one")
        .refuses("cannot name a new image");
    owner.sh("for blob in $(find layout/blobs -size +100k); do printf xy | dd of=$blob bs=1 seek=5000 conv=notrunc; done");
    owner
        .image("import layout --tag one")
        .refuses("wrong digest");
    assert!(owner.stored("pins").is_empty());
}

#[test]
fn a_full_disk_is_named_and_the_next_import_works() {
    let owner = Owner::new();
    let script =
        "mkdir data; mount -t tmpfs -o size=200k small data; export XDG_DATA_HOME=$PWD/data
        import() { \"$0\" image import layout --tag one; }
        import && exit 1; find data -path '*/drafts/*' -o -path '*/pins/*'
        mount -o remount,size=20m data; import >&2";
    let ran = Ran::of(
        owner
            .0
            .program("unshare")
            .args(["-rm", "bash", "-ec", script, BINARY]),
    );
    assert_eq!(ran.success().says("is full").says("doberman gc").stdout, "");
}
