//! Images in real VMs. These use the shared store, so each image has a name of its own.

use crate::clients::site::{Response, Site};
use crate::harness::{Ran, User, backend, random, write};

/// Removes its image from the shared store.
struct Named<'a>(&'a User, String);

impl<'a> Named<'a> {
    fn new(user: &'a User) -> Self {
        Self(user, format!("test-{}", random(10).to_lowercase()))
    }
}

impl Drop for Named<'_> {
    fn drop(&mut self) {
        self.0.doberman(&["image", "rm", &self.1]);
    }
}

fn build(user: &User, name: &str, flags: &[&str]) -> Ran {
    Ran::of(
        user.command(["image", "build", name, "--backend", &backend()])
            .args(flags),
    )
}

#[test]
fn an_image_without_a_shell_or_a_c_library_runs_with_its_env() {
    let user = User::new();
    let image = Named::new(&user);
    let script = "umoci init --layout bare; umoci new --image bare:1; mkdir -p root/opt/bin
        echo 'fn main() { print!(\"{}\", std::env::var(\"GREETING\").unwrap()) }' >greet.rs
        rustc -C target-feature=+crt-static -C strip=symbols -o root/opt/bin/greet greet.rs
        umoci insert --rootless --image bare:1 root /
        umoci config --image bare:1 --config.env PATH=/opt/bin --config.env 'GREETING=hello there'";
    Ran::of(user.program("bash").args(["-ec", script])).success();
    let reference = user
        .doberman(&["image", "import", "bare", &image.1])
        .success()
        .stdout;
    user.profile("bare", &format!("image = '{}'", reference.trim()));

    let run = |program| {
        user.doberman(&[
            "run",
            "--backend",
            &backend(),
            "--profile",
            "bare",
            "repo",
            "--",
            program,
        ])
    };
    assert_eq!(run("greet").success().stdout, "hello there");
    run("bash")
        .exits(127)
        .says("not found in the image")
        .says("doberman image build");
}

#[test]
fn commands_run_as_root_behind_the_gate_and_their_changes_become_an_image() {
    let user = User::new();
    let image = Named::new(&user);
    let (_site, rule) = Site::secure(&user, "tools.test", |_| {
        Response::new(200, "#!/bin/sh\necho tool $MODE")
    });
    user.profile("set-up", &format!("extends = 'test'\n{rule}"));
    let changes = "rm /usr/bin/make; rm -r /usr/share/doc; mkdir /usr/share/doc /opt/many; cd /opt
        touch /usr/share/doc/only many/file-{1..2000} $'caf\\xe9'; ln /usr/local/bin/tool linked; ln -s linked soft
        chown 123:456 linked; python3 -c 'import os; os.setxattr(\"linked\", \"user.colour\", b\"brown\")'";
    write(&user.path("context/changes"), changes);
    let download = "curl -fsS https://tools.test/tool -o /usr/local/bin/tool; chmod 755 /usr/local/bin/tool; echo noise";
    let flags = [
        "--profile",
        "set-up",
        "--context",
        "context",
        "--env",
        "MODE=on",
        "--run",
        download,
        "--run",
        "bash -e changes",
    ];
    let built = build(&user, &image.1, &flags).success().says("noise");
    assert!(
        built.stdout.starts_with(&format!("{}@sha256:", image.1)),
        "{built:?}"
    );

    let look = "tool; command -v make; ls /usr/share/doc; cd /opt; stat -Lc '%h %u:%g' soft; ls many/file-1999 caf? | wc -l
        python3 -c 'import os; print(os.getxattr(\"linked\", \"user.colour\"))'";
    assert_eq!(
        user.run(&["--image", &image.1], look).success().stdout,
        "tool on\nonly\n2 123:456\n2\nb'brown'\n"
    );

    // A failed build, and one that has read a secret, leave the name where it was.
    build(
        &user,
        &image.1,
        &[
            "--profile",
            "set-up",
            "--run",
            "curl -fsS https://other.test",
        ],
    )
    .refuses("no image was pinned");
    write(
        &user.path("context/.env"),
        format!("API_TOKEN={}", random(32)),
    );
    build(
        &user,
        &image.1,
        &[
            "--profile",
            "set-up",
            "--context",
            "context",
            "--run",
            "cp .env /opt",
        ],
    )
    .refuses("read a secret");
    assert_eq!(
        user.doberman(&["image", "pull", &image.1]).success().stdout,
        built.stdout
    );
}

#[test]
fn an_images_entrypoint_runs_only_when_asked_for_and_outlasts_a_build() {
    let user = User::new();
    let (image, built) = (Named::new(&user), Named::new(&user));
    let script = "umoci init --layout app; umoci new --image app:1; mkdir -p root/bin root/srv
        cp $(command -v busybox) root/bin/sh; umoci insert --rootless --image app:1 root /
        umoci config --image app:1 --config.workingdir /srv --config.cmd usual \\
            --config.entrypoint sh --config.entrypoint -c --config.entrypoint 'echo $PWD $0'";
    Ran::of(user.program("bash").args(["-ec", script])).success();
    user.doberman(&["image", "import", "app", &image.1])
        .success();
    let flags = ["--from", &image.1, "--profile", "test", "--run", ">/made"];
    build(&user, &built.1, &flags).success();

    let run = |image: &str, rest: &[&str]| {
        let start = ["run", "--backend", &backend(), "--image", image, "repo"];
        user.doberman(&[&start, rest].concat())
    };
    assert_eq!(
        run(&built.1, &["--entrypoint"]).success().stdout,
        "/srv usual\n"
    );
    assert_eq!(user.events("start")[0]["argv"][3], "usual");
    let given = run(&built.1, &["--entrypoint", "--", "given"]);
    assert_eq!(given.success().stdout, "/srv given\n");
    let own = run(&built.1, &["--", "sh", "-c", "echo $PWD"]);
    assert_eq!(own.success().stdout, "/workspace/source\n");
    run("base", &["--entrypoint"]).refuses("neither an `Entrypoint` nor a `Cmd`");

    build(&user, &built.1, &["--from", &image.1, "--package", "jq"])
        .refuses("no image was pinned")
        .says("the image has no apt-get");
}

#[test]
fn a_bad_build_or_profile_is_refused_before_any_work() {
    let user = User::new();
    build(&user, "base", &["--run", "true"]).refuses("cannot name a new image");
    build(&user, "Upper", &["--run", "true"]).refuses("not an image reference");
    build(&user, "tools", &["--package", "./local.deb"]).refuses("not a Debian package's name");
    // No guest would run, so the rule would do nothing.
    build(&user, "tools", &["--package", "jq", "--allow", "a.test"])
        .exits(125)
        .says("--run <COMMAND>|--from <REF>");
    let value = random(32);
    let refused = build(
        &user,
        "tools",
        &["--run", "true", "--env", &format!("API_TOKEN={value}")],
    )
    .refuses("holds a secret");
    assert!(!refused.stderr.contains(&value));
    user.profile("loose", "image = 'never-built'");
    user.run(&["--profile", "loose"], "true")
        .refuses("doberman image build never-built");
}
