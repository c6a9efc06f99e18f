//! How to get a program that an image lacks, or a mode that a program needs.

use doberman_profiles::User;

use crate::outcome::Modes;

/// What `dev` has beside `base`'s programs.
const IN_DEV: [&str; 26] = [
    "c++",
    "cargo",
    "cc",
    "corepack",
    "g++",
    "gcc",
    "git-lfs",
    "jq",
    "less",
    "nano",
    "node",
    "npm",
    "npx",
    "patch",
    "pip",
    "pip3",
    "pkg-config",
    "pnpm",
    "python",
    "rustc",
    "rustfmt",
    "unzip",
    "uv",
    "uvx",
    "vi",
    "yarn",
];
/// Programs of other languages, and the Debian packages that bring them.
const PACKAGES: [(&[&str], &str); 5] = [
    (&["go", "gofmt"], "golang-go"),
    (&["java", "javac"], "default-jdk-headless"),
    (&["mvn"], "maven,default-jdk-headless"),
    (&["gradle"], "gradle,default-jdk-headless"),
    (&["ruby", "gem", "bundle", "rake"], "ruby-bundler,ruby-dev"),
];
/// Programs that fail for an ordinary user, or on a read-only root.
const FOR_ROOT: [&str; 10] = [
    "apk",
    "apt",
    "apt-get",
    "dnf",
    "dpkg",
    "pg_ctlcluster",
    "service",
    "su",
    "sudo",
    "yum",
];
/// Programs that need an engine, or make namespaces.
const FOR_CONTAINERS: [&str; 9] = [
    "buildah",
    "bwrap",
    "chrome",
    "chromium",
    "docker",
    "docker-compose",
    "dockerd",
    "podman",
    "unshare",
];
const ROOT: &str = "`--root`, or `user = \"root\"` in a profile, lets `sudo` and `apt-get install` work in the guest";
const CONTAINERS: &str = "`containers = true` in a profile lets Docker, Podman and programs' own sandboxes run in the guest";
const ENGINES: [(&[&str], &str); 2] = [
    (
        &["docker", "dockerd", "docker-compose"],
        "docker.io,docker-cli,docker-buildx,docker-compose",
    ),
    (&["podman"], "podman,aardvark-dns,nftables"),
];

/// What a session lacked, if a command that failed had tried one of these programs.
pub fn lacking_modes(programs: &[&str], modes: &Modes) -> Vec<&'static str> {
    let has_tried = |names: &[&str]| programs.iter().any(|program| names.contains(program));
    let mut hints = Vec::new();
    if modes.user != User::Root && has_tried(&FOR_ROOT) {
        hints.push(ROOT);
    }
    if !modes.containers && has_tried(&FOR_CONTAINERS) {
        hints.push(CONTAINERS);
    }
    hints
}

/// `program` is empty if its name is not known.
pub fn how_to_get(program: &str) -> String {
    if IN_DEV.contains(&program) {
        return "the built-in image `dev` has it: use `--profile dev`, or `--image dev`".to_owned();
    }
    if program == "sudo" {
        return ROOT.to_owned();
    }
    let build = |package: &str| {
        format!("`doberman image build tools --from dev --package {package}`, then `--image tools`")
    };
    let mut known = PACKAGES.iter();
    if let Some((_, package)) = known.find(|(programs, _)| programs.contains(&program)) {
        return format!("run {}", build(package));
    }
    let mut engines = ENGINES.iter();
    if let Some((_, packages)) = engines.find(|(programs, _)| programs.contains(&program)) {
        return format!(
            "run {}; its profile needs `containers = true`",
            build(packages)
        );
    }
    format!(
        "`--profile dev` has the common toolchains, and installs a project's dependencies; for a Debian package, run {}",
        build("NAME")
    )
}
