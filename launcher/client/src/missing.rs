//! How to get a program that an image lacks.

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

/// `program` is empty if its name is not known.
pub fn how_to_get(program: &str) -> String {
    if IN_DEV.contains(&program) {
        return "the built-in image `dev` has it: use `--profile dev`, or `--image dev`".to_owned();
    }
    let build = |package: &str| {
        format!("`doberman image build tools --from dev --package {package}`, then `--image tools`")
    };
    let mut known = PACKAGES.iter();
    if let Some((_, package)) = known.find(|(programs, _)| programs.contains(&program)) {
        return format!("run {}", build(package));
    }
    format!(
        "`--profile dev` has the common toolchains, and installs a project's dependencies; for a Debian package, run {}",
        build("NAME")
    )
}
