//! `DOBERMAN_LOG`.

use nix::sys::signal::{Signal, kill};

use crate::harness::{Ran, Running, User, eventually, random};

#[test]
fn it_shows_each_step_and_never_a_secret() {
    let user = User::new();
    let [in_file, in_variable, minted] = [(); 3].map(|()| random(32));
    user.write(".env", format!("API_KEY={in_file}\n"));
    let credential = format!(
        "env = 'TOKEN'\nhosts = ['api.test']\nfrom.command = ['echo', '{minted}']\nrevoke = ['cat']"
    );
    user.profile("minting", &format!("[[credential]]\n{credential}"));
    let script = format!(
        ". ./.env; curl -so /dev/null -H \"X-Key: $API_KEY\" \"https://$API_KEY.test/$API_KEY?key=$OTHER_KEY\"
        curl -so /dev/null -d {in_file} -X {in_file} other.test/{minted}
        cp .env /workspace/output/$API_KEY; touch /workspace/output/$OTHER_KEY"
    );
    let flags = [
        "--profile",
        "minting",
        "--env",
        &format!("OTHER_KEY={in_variable}"),
    ];
    let ran = Ran::of(
        user.run_command(&flags, &script)
            .env("DOBERMAN_LOG", "TRACE"),
    )
    .success();

    let mut traced = ran.stderr.lines().filter(|line| line.starts_with("trace:"));
    for step in [
        "Preparing",
        "Booting",
        "minting a credential",
        "Running",
        "Exporting",
        "Released",
    ] {
        assert!(
            traced.any(|line| line.contains(step)),
            "{step} is missing:\n{}",
            ran.stderr
        );
    }
    for line in ran.stderr.lines().filter(|line| line.starts_with("trace:")) {
        assert!(line.contains(" doberman"), "a library's own trace: {line}");
        for secret in [&in_file, &in_variable, &minted] {
            assert!(
                !line.to_lowercase().contains(&secret.to_lowercase()),
                "{line}"
            );
        }
    }
}

#[test]
fn it_shows_where_a_start_hangs() {
    let user = User::new();
    let mut command = user.run_command(&["--cold"], "true");
    command
        .env("DOBERMAN_LOG", "debug")
        .env("DOBERMAN_BOOT_TIMEOUT", "2s");
    let mut running = Running::of(&mut command);
    eventually("the VMM's start", || {
        user.vmm()
            .is_some_and(|vmm| kill(vmm, Signal::SIGSTOP).is_ok())
    });
    let ran = running
        .finish()
        .refuses("did not answer")
        .says("waiting for the guest's agent");
    assert!(!ran.stderr.contains("Running"));
}

#[test]
fn it_is_off_by_default_and_refuses_an_unknown_level() {
    let user = User::new();
    assert!(
        !user
            .doberman(&["scan", "repo"])
            .success()
            .stderr
            .contains("trace:")
    );
    Ran::of(user.command(["ps"]).env("DOBERMAN_LOG", "loud")).refuses("DOBERMAN_LOG");
}
