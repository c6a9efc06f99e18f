//! Images that are pulled, imported and built in a repository that we do not trust.

use std::process::Command;

use serde_json::json;

use super::registry::Registry;
use super::{Owner, push};
use crate::confinement::{path_with, plant};
use crate::harness::{Ran, random, write};

/// `doberman image ARGUMENTS`, typed in the repository while its `bin` leads `PATH`.
fn in_repository(owner: &Owner, arguments: &str) -> Command {
    owner.0.git(&["init", "-q"]);
    let mut command = owner.command(arguments);
    command.current_dir(owner.0.workspace());
    command.env("PATH", path_with(&owner.0, &["repo/bin", "mine"]));
    command
}

#[test]
fn a_link_in_a_layout_is_never_followed() {
    let owner = Owner::new();
    let manifest = format!("blobs/sha256/{}", owner.digest("one").hex());
    for linked in ["index.json", "blobs", "blobs/sha256", &manifest] {
        owner.sh(&format!(
            "rm -rf linked; cp -r layout linked; rm -r linked/{linked}; ln -s $PWD/layout/{linked} linked/{linked}"
        ));
        owner.image("import linked --tag one").refuses("is a link");
    }
    assert!(owner.stored("pins").is_empty());
    owner.sh("cp -rL linked copied");
    owner.image("import copied --tag one").success();
}

#[test]
fn a_link_in_an_archive_leads_only_to_its_other_members() {
    let owner = Owner::new();
    owner.sh("cp -r layout linked; mv linked/index.json linked/moved
        ln -s moved linked/index.json; tar -cf inner.tar -C linked .
        ln -sf $PWD/layout/index.json linked/index.json; tar -cf outer.tar -C linked .");
    owner.image("import inner.tar --tag one").success();
    owner
        .image("import outer.tar --tag one")
        .refuses("neither an OCI layout nor");
}

#[test]
fn a_repositorys_link_to_an_image_is_refused_and_the_users_own_is_followed() {
    let owner = Owner::new();
    owner.sh("ln -s ../layout repo/theirs; ln -s layout ours");
    Ran::of(&mut in_repository(&owner, "import theirs --tag one")).refuses("link in the workspace");
    Ran::of(&mut in_repository(&owner, "import ../ours --tag one")).success();
}

#[test]
fn a_credential_helper_comes_from_the_host_and_never_from_the_repository() {
    let owner = Owner::new();
    let password = random(24);
    let registry = Registry::start(&owner.0, Some(&password));
    let address = &registry.address;
    let name = format!("{address}/app:1");
    push(&owner, &format!("--dest-creds me:{password}"), "one", &name);
    let answer = json!({ "Username": "me", "Secret": password });
    let helper = format!("[ \"$1 $(cat)\" = 'get {address}' ] && echo '{answer}'");
    let theirs = plant(&owner.0, "repo/bin/docker-credential-test", &helper);
    let child = plant(&owner.0, "repo/bin/cat", "");
    let pull = |settings: &serde_json::Value| {
        write(&owner.0.path("docker/config.json"), settings.to_string());
        Ran::of(&mut in_repository(&owner, &format!("pull {name}")))
    };
    let choices = [
        json!({ "credsStore": "test", "auths": { address: {} } }),
        json!({ "credHelpers": { address: "test" } }),
    ];

    for settings in &choices {
        pull(settings).refuses("without a login");
    }
    plant(&owner.0, "mine/docker-credential-test", &helper);
    for settings in &choices {
        pull(settings).success();
        owner.image(&format!("rm {name}")).success();
    }
    assert!(!theirs.exists() && !child.exists());
}

#[test]
fn a_bootstrap_and_its_children_take_no_program_from_the_repository() {
    let owner = Owner::new();
    let names = ["mmdebstrap", "fakeroot", "apt-get", "apt-config", "dpkg"];
    let theirs = names.map(|name| plant(&owner.0, &format!("repo/bin/{name}"), ""));
    // It fails as it does without user namespaces, so that fakeroot is tried too.
    let failing = "dpkg --version >/dev/null; echo 'E: unshare failed' >&2; exit 1";
    let ours = [
        plant(&owner.0, "mine/mmdebstrap", failing),
        plant(&owner.0, "mine/fakeroot", "exec \"$@\""),
    ];
    let mut pull = in_repository(&owner, "pull kernel");
    Ran::of(pull.env("DOBERMAN_DEBIAN_IMAGE", "/absent.tar")).refuses("unshare failed");
    assert_eq!(theirs.map(|mark| mark.exists()), [false; 5]);
    assert_eq!(ours.map(|mark| mark.exists()), [true; 2]);
}
