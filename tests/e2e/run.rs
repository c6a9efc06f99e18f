//! `doberman run` as a command: streams, exit statuses, the closing lines, the receipt and bad input.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use sha2::{Digest, Sha256};

use crate::harness::{BINARY, Ran, User, backend, entries, random};

#[test]
fn streams_pass_byte_for_byte_and_the_status_comes_back() {
    let user = User::new();
    let mut data = vec![0; 5 << 20];
    getrandom::fill(&mut data).unwrap();
    let mut command = user.run_command(&[], "cat; echo aside >/dev/stderr; exit 7");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, sent) = (child.stdin.take().unwrap(), data.clone());
    std::thread::spawn(move || stdin.write_all(&sent).unwrap());
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout == data);
    Ran::from(output)
        .exits(7)
        .says("aside\n")
        .says("ended with status 7")
        .says("secrets read: none")
        .says("0 PASS, 0 AUTH, 0 BLOCK");
    assert_eq!(user.leftovers(), Vec::<PathBuf>::new());
}

#[test]
fn a_tool_that_asks_what_its_stdin_is_gets_the_true_answer() {
    let user = User::new();
    user.write("file", "needle in the workspace\n");
    assert_eq!(
        user.run(&[], "rg needle").success().stdout,
        "file:needle in the workspace\n"
    );
    let piped = "echo needle in a pipe | $0 run repo -- rg needle";
    assert_eq!(
        Ran::of(user.program("sh").args(["-c", piped, BINARY]))
            .success()
            .stdout,
        "needle in a pipe\n"
    );
}

#[test]
fn without_a_command_stdin_is_a_script() {
    let user = User::new();
    user.write(
        "script",
        "echo ${BASH_VERSION:+bash} in $PWD\nsleep 600 &\nkill -SEGV $$\n",
    );
    let script = fs::File::open(user.workspace().join("script")).unwrap();
    assert_eq!(
        Ran::of(user.command(["run", "repo"]).stdin(script))
            .exits(139)
            .stdout,
        "bash in /workspace/source\n"
    );
}

#[test]
fn a_command_that_cannot_start_ends_as_in_a_shell() {
    let user = User::new();
    user.write("notes", "text");
    user.doberman(&["run", "repo", "--", "no-such-tool"])
        .exits(127)
        .says("no-such-tool: command not found")
        .says("image build");
    user.doberman(&["run", "repo", "--", "./notes"])
        .exits(126)
        .says("cannot run ./notes");
}

#[test]
fn a_closed_stdout_reaches_the_workload_as_sigpipe() {
    let user = User::new();
    let mut child = user
        .command(["run", "repo", "--", "yes"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 2])
        .unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(141);
}

#[test]
fn core_the_same_curl_passes_is_held_and_is_blocked() {
    let user = User::new();
    let demo = user
        .doberman(&["demo", "--json", "--backend", &backend()])
        .success()
        .json();
    assert_eq!(
        demo["received"],
        serde_json::json!(["POST /notes note=hello"])
    );
    assert_eq!(user.events("start")[0]["backend"], backend());
    let stand_in = &demo["stand_in"];
    assert_eq!(stand_in["host_got_real_value"], true);
    assert_eq!(
        [&stand_in["guest_saw_real_value"], &stand_in["tainted"]],
        [false; 2]
    );

    let [pass, held, blocked] = &user.events("egress")[..] else {
        panic!("{demo}")
    };
    let read = user
        .events("read")
        .into_iter()
        .find(|read| read["path"] == "/workspace/source/.env")
        .unwrap();
    assert_eq!(
        [&pass["verdict"], &held["verdict"], &blocked["verdict"]],
        ["PASS", "AUTH", "BLOCK"]
    );
    assert_eq!(
        [&held["reason"], &blocked["reason"]],
        ["tainted_session", "secret_egress"]
    );
    assert_eq!([&held["cause"], &blocked["cause"]], [&read["seq"]; 2]);
    assert_eq!([&read["program"], &held["program"]], ["cat", "curl"]);
    assert!(
        blocked["fingerprint"]
            .as_str()
            .unwrap()
            .starts_with("hmac-sha256:")
    );
}

#[test]
fn a_secret_in_env_taints_from_the_start_and_is_kept_nowhere() {
    let (user, secret) = (User::new(), random(32));
    let flags = [
        "--allow",
        "allowed.test",
        "--env",
        &format!("API_TOKEN={secret}"),
        "--fail-on-block",
        "--log",
        "logs/run.jsonl",
    ];
    let script = format!("curl -s https://allowed.test; curl -s -d {secret} https://allowed.test");
    let ran = user
        .run(&flags, &script)
        .exits(123)
        .says("secrets read: $API_TOKEN")
        .says("0 PASS, 1 AUTH, 1 BLOCK");
    let kept = [
        user.path("logs/run.jsonl"),
        user.session().join("output/receipt.json"),
    ]
    .map(|path| fs::read_to_string(path).unwrap());
    assert!(
        kept.iter()
            .chain([&ran.stderr])
            .all(|text| !text.contains(&secret))
    );
}

#[test]
fn masked_output_stars_secrets_in_both_streams() {
    let (user, secret) = (User::new(), random(32));
    user.write(".env", format!("API_KEY={secret}\n"))
        .profile("masked", "[output]\nmask = true");
    let ran = user
        .run(&["--profile", "masked"], "cat .env; cat .env >&2")
        .success()
        .says("API_KEY=*");
    assert!(
        ran.stdout.starts_with("API_KEY=*")
            && !ran.stdout.contains(&secret)
            && !ran.stderr.contains(&secret)
    );
}

#[test]
fn the_receipt_is_the_hosts_own_and_matches_the_files() {
    let user = User::new();
    user.write("file", "text").git(&["init"]);
    user.git(&["add", "."]);
    user.git(&["commit", "-m", "first"]);
    let script = "echo forged >/workspace/output/receipt.json; echo made >/workspace/output/made; curl -s denied.test";
    user.run(&["--output", "out"], script).success();

    let receipt: serde_json::Value =
        serde_json::from_slice(&fs::read(user.path("out/receipt.json")).unwrap()).unwrap();
    let digest = |name: &str| {
        &receipt["subject"]
            .as_array()
            .unwrap()
            .iter()
            .find(|subject| subject["name"] == name)
            .unwrap()["digest"]["sha256"]
    };
    let sha256 = |path| data_encoding::HEXLOWER.encode(&Sha256::digest(fs::read(path).unwrap()));
    assert_eq!(receipt["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(*digest("made"), sha256(user.path("out/made")));
    assert_eq!(
        *digest("log.jsonl"),
        sha256(user.session().join("log.jsonl"))
    );

    let facts = &receipt["predicate"];
    for part in ["input", "image", "kernel", "agent", "vmm", "profile"] {
        assert_eq!(
            facts[part]["digest"]["sha256"].as_str().unwrap().len(),
            64,
            "{part}"
        );
    }
    assert_eq!(
        facts["input"]["commit"],
        user.git(&["rev-parse", "HEAD"]).trim()
    );
    assert_eq!(facts["isolation"], "emulated");
    assert_eq!(facts["effective"]["guest"]["uid"], 10001);
    assert_ne!(facts["effective"]["jail"]["uid"], 0);
    assert_eq!(facts["commands"]["curl"], 1);
    assert_eq!(
        facts["destinations"],
        serde_json::json!([{ "host": "denied.test", "port": 80, "pass": 0, "auth": 0, "block": 1 }])
    );
    assert_eq!(facts["log"]["chain"], user.events("close")[0]["chain"]);
    assert_eq!(facts["cleanup"]["complete"], true);
}

#[test]
fn bad_input_gets_one_error_and_leaves_nothing() {
    let user = User::new();
    user.profile("broken", "[limits]\nmemroy = \"1GiB\"")
        .profile("small", "[limits]\ndisk = \"64MiB\"");
    user.profile("hardware", "isolation = \"hardware\"");
    user.doberman(&["run", "nowhere"])
        .refuses("cannot use nowhere as the workspace");
    user.run(&["--profile", "broken"], "true").refuses("memory");
    user.run(&["--profile", "hardware"], "true")
        .refuses("hardware isolation");
    user.run(&["--timeout", "soon"], "true").refuses("soon");
    user.run(&["--allow", "https://example.com/"], "true")
        .refuses("HOST");
    user.run(&["--env", "not a name=1"], "true")
        .refuses("--env");
    user.run(&["--output", "/proc/results"], "true")
        .refuses("/proc/results");
    Ran::of(user.run_command(&[], "true").env("PATH", user.workspace()))
        .refuses("qemu-system-x86_64 is not installed");
    user.write("large", vec![1; 80 << 20])
        .run(&["--profile", "small"], "true")
        .refuses("disk");
    assert_eq!(
        [
            user.leftovers(),
            entries(&user.path("state/doberman/sessions"))
        ]
        .concat(),
        Vec::<PathBuf>::new()
    );
}

#[test]
fn a_vmm_that_dies_at_once_has_its_console_shown() {
    let user = User::new();
    fs::create_dir(user.path("bin")).unwrap();
    // A real program that is no VMM: it complains about its arguments.
    fs::copy("/usr/bin/sleep", user.path("bin/qemu-system-x86_64")).unwrap();
    fs::set_permissions(
        user.path("bin/qemu-system-x86_64"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    Ran::of(user.run_command(&[], "true").env("PATH", user.path("bin")))
        .refuses("the guest did not start")
        .says("invalid option");
    assert_eq!(user.leftovers(), Vec::<PathBuf>::new());
}

#[test]
fn a_very_long_state_directory_works() {
    let user = User::new();
    let state = user.path(["long".repeat(50), "er".repeat(100)].join("/"));
    assert_eq!(
        Ran::of(
            user.run_command(&[], "echo fine")
                .env("XDG_STATE_HOME", state)
        )
        .success()
        .stdout,
        "fine\n"
    );
}

#[test]
fn completions_and_the_man_page_cover_the_interface_and_nothing_else() {
    let user = User::new();
    let script = user.doberman(&["completions", "bash"]).success().stdout;
    fs::write(user.path("completions"), &script).unwrap();
    Ran::of(user.program("bash").args(["-n", "completions"])).success();
    assert!(script.contains("--fail-on-block") && !script.contains("probe-jail"));
    let page = user.doberman(&["man"]).success().stdout;
    assert!(
        page.contains("DOBERMAN RUN") && page.contains("EXIT STATUS") && !page.contains("PROBE")
    );
}

#[test]
fn a_masked_read_is_marked_in_the_log() {
    let user = User::new();
    user.write(".env", format!("API_KEY={}\n", random(32)))
        .write("plain", "text");
    user.profile("masking", "[secrets]\non_read = 'mask'");
    user.run(&["--profile", "masking"], "cat .env plain")
        .success()
        .says("secrets read: none; masked: /workspace/source/.env");
    let marks: Vec<_> = user
        .events("read")
        .iter()
        .map(|read| (read["path"].clone(), read["secret"].clone()))
        .collect();
    let plain = ("/workspace/source/plain".into(), serde_json::Value::Null);
    assert_eq!(
        marks,
        [("/workspace/source/.env".into(), "masked".into()), plain]
    );
}

#[test]
fn the_receipts_profile_digest_covers_the_registries_that_were_opened() {
    let user = User::new();
    user.profile("pip", "registries = ['pip']");
    let [address, other] = [(); 2].map(|()| {
        let registry = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = registry.local_addr().unwrap();
        std::thread::spawn(move || registry.incoming().for_each(drop));
        address
    });
    let digest = |index: String| {
        Ran::of(
            user.run_command(&["--profile", "pip"], "true")
                .env("PIP_INDEX_URL", index),
        )
        .success();
        let receipt = fs::read(user.session().join("output/receipt.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&receipt).unwrap()["predicate"]["profile"]["digest"].clone()
    };
    let first = digest(format!("http://{address}/one/"));
    assert_eq!(digest(format!("http://{address}/one/")), first);
    assert_ne!(digest(format!("http://{other}/one/")), first);
    assert_ne!(
        digest(format!("http://me:{}@{address}/one/", random(20))),
        first
    );
}
