//! A small monorepo for each package manager, under the profile `dev`.

use super::{DEV, unused_variable, write_sealed_env};
use crate::harness::User;
use crate::setup::{layer, patched_files};

struct Project<'a> {
    files: &'a [(&'a str, &'a str)],
    /// Writes the lock file, with the client's own defaults.
    lock: &'a str,
    /// A locked install.
    install: &'a str,
    /// Prints what `source` returns, which is `first`, and then `42` by way of a dependency.
    test: &'a str,
    source: &'a str,
}

impl Project<'_> {
    fn check(&self) {
        let user = User::new();
        for (name, text) in self.files {
            user.write(name, text);
        }
        write_sealed_env(&user);
        user.write(
            ".gitignore",
            "node_modules\n.venv\n__pycache__\ntarget\n.env\n.yarn\n.pnp.*\n*.egg-info\n",
        );
        user.git(&["init", "--quiet"]);
        let without_setup = [&DEV[..], &["--no-setup"]].concat();
        user.run(&without_setup, self.lock).success();
        user.doberman(&["apply", "--yes"]).success();

        let tainted = format!("cat .env >/dev/null; {}", self.install);
        user.run(&without_setup, &tainted).success();
        assert!(!user.events("egress").is_empty());
        assert!(user.refusals().is_empty(), "{:?}", user.refusals());
        assert_eq!(patched_files(&user), [""; 0]);

        let nonce = unused_variable();
        let flags = [&DEV[..], &["--env", &nonce, "--fail-on-block"]].concat();
        assert_eq!(user.run(&flags, self.test).success().stdout, "first 42\n");
        assert_eq!(layer(&user)["is_reused"], false);

        let source = std::fs::read_to_string(user.workspace().join(self.source)).unwrap();
        user.write(self.source, source.replace("first", "second"));
        assert_eq!(user.run(&flags, self.test).success().stdout, "second 42\n");
        assert_eq!(layer(&user)["is_reused"], true);
        assert!(
            user.events("egress").is_empty(),
            "{:?}",
            user.events("egress")
        );
        assert_eq!(patched_files(&user), [""; 0]);
    }
}

fn check_node(settings: &[(&str, &str)], wanted: &str, [lock, install, test]: [&str; 3]) {
    let top = format!(
        r#"{{"name": "top", "private": true, "workspaces": ["packages/*"], "dependencies": {{"word": "{wanted}"}},
            "scripts": {{"test": "word"}}}}"#
    );
    let member =
        r#"{"name": "word", "version": "1.0.0", "bin": "cli.js", "dependencies": {"ms": "2.1.3"}}"#;
    let program = "#!/usr/bin/env node\nconsole.log('first', String(require('ms')('42ms')))\n";
    let files = [
        ("package.json", top.as_str()),
        ("packages/word/package.json", member),
        ("packages/word/cli.js", program),
    ];
    let project = Project {
        files: &[&files, settings].concat(),
        lock: &format!("chmod +x packages/word/cli.js; {lock}"),
        install,
        test,
        source: "packages/word/cli.js",
    };
    project.check();
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_npm() {
    check_node(&[], "1.0.0", ["npm install", "npm ci", "npm test --silent"]);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_pnpm() {
    let members = [("pnpm-workspace.yaml", "packages: ['packages/*']\n")];
    let commands = [
        "pnpm install",
        "pnpm install --frozen-lockfile",
        "pnpm --silent test",
    ];
    check_node(&members, "workspace:*", commands);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_yarn_1() {
    let commands = ["yarn", "yarn --frozen-lockfile", "yarn --silent test"];
    check_node(&[], "1.0.0", commands);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_current_yarn() {
    let commands = ["corepack use yarn@4", "yarn --immutable", "yarn test"];
    check_node(&[], "workspace:*", commands);
}

const PYTHON_SOURCE: (&str, &str) = (
    "src/app/__init__.py",
    "import six, word\n__version__ = '1.0'\ndef main():\n    print('first', word.NUMBER)\n",
);
const PYTHON_MEMBER: [(&str, &str); 2] = [
    (
        "libs/word/pyproject.toml",
        "[project]\nname = 'word'\ndynamic = ['version', 'description']\n\
         [build-system]\nrequires = ['flit_core<4']\nbuild-backend = 'flit_core.buildapi'\n",
    ),
    (
        "libs/word/word.py",
        "'''Words.'''\n__version__ = '1.0'\nNUMBER = 42\n",
    ),
];

fn check_python(own: &[(&str, &str)], [lock, install, test]: [&str; 3]) {
    let project = Project {
        files: &[own, &PYTHON_MEMBER, &[PYTHON_SOURCE, ("README.md", "App")]].concat(),
        lock,
        install,
        test,
        source: PYTHON_SOURCE.0,
    };
    project.check();
}

#[test]
fn uv_installs_a_locked_workspace_as_editable() {
    let manifest = "[project]\nname = 'app'\ndescription = 'App'\nreadme = 'README.md'\ndynamic = ['version']\nrequires-python = '>=3.11'\n\
        dependencies = ['six', 'word']\nscripts.app = 'app:main'\n\
        [build-system]\nrequires = ['flit_core<4']\nbuild-backend = 'flit_core.buildapi'\n\
        [tool.uv]\nworkspace.members = ['libs/*']\nsources.word.workspace = true\n";
    let commands = [
        "env -u UV_INDEX_URL uv lock",
        "uv sync --locked && uv sync",
        "uv run app",
    ];
    check_python(&[("pyproject.toml", manifest)], commands);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_poetry() {
    let manifest = "[tool.poetry]\nname = 'app'\nversion = '1.0'\nreadme = 'README.md'\nscripts.app = 'app:main'\n\
        dependencies = { python = '^3.11', six = '*', word = { path = 'libs/word', develop = true } }\n\
        [build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'\n";
    let commands = ["uvx poetry lock", "uvx poetry install", "poetry run app"];
    check_python(&[("pyproject.toml", manifest)], commands);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_pip() {
    let settings = "[metadata]\nname = app\nversion = attr: app.__version__\nlong_description = file: README.md\n\
        [options.entry_points]\nconsole_scripts = app = app:main\n";
    let files = [
        ("setup.py", "import setuptools\nsetuptools.setup()\n"),
        ("setup.cfg", settings),
        ("requirements-dev.txt", "-e libs/word\n"),
    ];
    let lock = "echo six | uv pip compile --generate-hashes - >requirements.txt";
    check_python(
        &files,
        [
            lock,
            "pip install --require-hashes -r requirements.txt",
            "app",
        ],
    );
}

#[test]
fn cargo_builds_the_dependencies_ahead_and_never_runs_an_outline() {
    let top = "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nword.path = 'word'\n[workspace]\n";
    let source = "pub fn say() { println!(\"first {}\", itoa::Buffer::new().format(42)) }";
    let project = Project {
        files: &[
            ("Cargo.toml", top),
            ("src/main.rs", "fn main() { word::say() }"),
            (
                "word/Cargo.toml",
                "[package]\nname = 'word'\nedition = '2021'\n[dependencies]\nitoa = '=1.0.1'\n",
            ),
            ("word/src/lib.rs", source),
        ],
        lock: "cargo generate-lockfile",
        install: "cargo fetch --locked",
        test: "cargo run 2>~/log && ! grep itoa ~/log",
        source: "word/src/lib.rs",
    };
    project.check();
}
