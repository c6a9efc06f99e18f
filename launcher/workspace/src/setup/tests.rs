//! What each kind of project is given to run, and which edits run that again.

use std::fs;
use std::path::Path;

use doberman_profiles::Profile;

use super::{Recipe, python_outline};
use crate::capture::tests::{Host, secret};

const DETECT: &str = "[setup]\ndetect = true";
const PYPROJECT: &str = "[project]\nname = 'my-app'\nreadme = 'README.md'\n\
    [project.optional-dependencies]\ntest = []\ndev = []\n[dependency-groups]\ndev = []\n";
const CRATE: &str = "[package]\nname = 'app'\n[[bench]]\nname = 'speed'\n";

fn project(files: &[(&str, &str)]) -> Host {
    let host = Host::new("");
    for (name, text) in files {
        write(&host, name, text);
    }
    host
}

fn write(host: &Host, name: &str, text: &str) {
    let path = host.path("repo").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn with_recipe<T>(host: &Host, look: impl FnOnce(Option<Recipe>) -> T) -> T {
    let setup = Profile::parse(DETECT, Path::new("/")).unwrap().setup;
    let capture = host.capture(DETECT);
    look(Recipe::choose(&setup, &capture).unwrap())
}

/// Each as its directory, its name and its script's arguments.
fn steps(files: &[(&str, &str)]) -> Vec<String> {
    with_recipe(&project(files), |recipe| {
        let steps = recipe.into_iter().flat_map(|recipe| recipe.steps);
        let lines = steps.map(|step| {
            let arguments = step.argv[4..].join(" ".as_ref());
            let (directory, arguments) = (step.directory.display(), arguments.display());
            format!(
                "{directory}: {} [{}]",
                step.name,
                arguments.to_string().trim()
            )
        });
        lines.collect()
    })
}

fn digest(host: &Host) -> String {
    with_recipe(host, |recipe| recipe.unwrap().inputs.digest().unwrap())
}

#[test]
fn the_lock_files_choose_the_command() {
    let package = ("package.json", "{}");
    let python = ("pyproject.toml", PYPROJECT);
    let cases: [(&[_], &str); 13] = [
        (&[package], "npm install [npm]"),
        (
            &[package, ("package-lock.json", ""), ("yarn.lock", "")],
            "npm install [npm]",
        ),
        (
            &[package, ("pnpm-lock.yaml", "lockfileVersion: '6.0'\r\n")],
            "pnpm install [pnpm 8]",
        ),
        (
            &[package, ("yarn.lock", "# yarn lockfile v1")],
            "yarn install [yarn 1]",
        ),
        (
            &[package, ("yarn.lock", "__metadata:\n")],
            "yarn install [yarn 4]",
        ),
        (
            &[
                (
                    "package.json",
                    "\u{feff}{\"packageManager\": \"pnpm@9.0.0\"}",
                ),
                ("yarn.lock", ""),
            ],
            "pnpm install [pnpm 10]",
        ),
        (
            &[python, ("uv.lock", "")],
            "uv sync [uv extra test group dev]",
        ),
        (
            &[python, ("poetry.lock", "")],
            "poetry install [poetry extra test]",
        ),
        (
            &[python],
            "pip install [pip editable . extra test group dev]",
        ),
        (
            &[
                ("requirements.txt", ""),
                ("requirements-dev.txt", ""),
                ("conftest.py", ""),
            ],
            "pip install [pip requirements requirements.txt requirements requirements-dev.txt tool pytest]",
        ),
        (&[("Cargo.toml", CRATE)], "cargo build []"),
        (&[("go.mod", ""), ("go.sum", "")], "go mod download []"),
        (
            &[("Gemfile", ""), ("Gemfile.lock", "")],
            "bundle install []",
        ),
    ];
    for (files, expected) in cases {
        assert_eq!(steps(files), [format!(": {expected}")], "{files:?}");
    }
    let only_settings = [("pyproject.toml", "[tool.ruff]"), ("Makefile", "")];
    assert_eq!(steps(&only_settings), [""; 0]);
}

#[test]
fn each_project_of_a_monorepo_is_found_and_no_example() {
    let files = [
        ("apps/web/package.json", "{}"),
        ("apps/web/package-lock.json", ""),
        ("api/requirements.txt", ""),
        ("docs/requirements.txt", ""),
        ("Examples/one/Cargo.toml", CRATE),
        ("Examples/one/Cargo.lock", ""),
        ("tools/package.json", "{}"),
    ];
    let expected = [
        "api: pip install [pip requirements requirements.txt]",
        "apps/web: npm install [npm]",
    ];
    assert_eq!(steps(&files), expected);
}

#[test]
fn no_text_of_the_workspace_reaches_a_command() {
    let planted = "$(touch planted)";
    let host = project(&[
        (
            "package.json",
            &format!("{{\"packageManager\": \"pnpm@{planted}\"}}"),
        ),
        ("pnpm-lock.yaml", &format!("lockfileVersion: {planted}")),
        (
            "pyproject.toml",
            &format!("[project.optional-dependencies]\n'test{planted}' = []"),
        ),
        (&format!("{planted}/requirements.txt"), planted),
    ]);
    with_recipe(&host, |recipe| {
        let steps = recipe.unwrap().steps;
        assert_eq!(steps.len(), 3);
        let mut words = steps.iter().flat_map(|step| &step.argv);
        assert!(words.all(|word| !word.to_string_lossy().contains("planted")));
    });
}

#[test]
fn only_an_edit_that_could_change_the_install_changes_the_inputs() {
    let package =
        r#"{"bin": "cli.js", "scripts": {"test": "a"}, "dependencies": {"b": "file:local"}}"#;
    let host = project(&[
        ("package.json", package),
        ("cli.js", ""),
        ("local/index.js", ""),
        ("pyproject.toml", PYPROJECT),
        ("README.md", ""),
        ("src/my_app/__init__.py", "__version__ = '1'\n"),
        ("Cargo.toml", CRATE),
        ("src/lib.rs", ""),
        ("benches/speed.rs", ""),
    ]);
    let mut before = digest(&host);
    let other_script = package.replace("\"a\"", "\"b\"");
    let harmless = [
        ("package.json", other_script.as_str()),
        ("cli.js", "edited"),
        ("README.md", "edited"),
        (
            "src/my_app/__init__.py",
            "import os\n__version__ = '1'\ndef new(): pass\n",
        ),
        ("src/my_app/inner/__init__.py", ""),
        ("src/lib.rs", "edited"),
        ("benches/speed.rs", "edited"),
        ("tests/new.rs", ""),
    ];
    for (name, text) in harmless {
        write(&host, name, text);
        assert_eq!(digest(&host), before, "{name}");
    }
    let relevant = [
        ("package-lock.json", "{}"),
        ("local/index.js", "edited"),
        ("packages/new/package.json", "{}"),
        (
            ".npmrc",
            &format!("fund=false\n//a.test/:_authToken={}\n", secret()),
        ),
        ("src/my_app/__init__.py", "__version__ = '2'\n"),
        ("Cargo.lock", ""),
        ("build.rs", ""),
    ];
    for (name, text) in relevant {
        write(&host, name, text);
        let after = digest(&host);
        assert_ne!(after, before, "{name}");
        before = after;
    }
}

#[test]
fn a_modules_outline_has_its_version_and_nothing_that_needs_other_code() {
    let module = "\"\"\"Doc.\"\"\"\r\nfrom ._version import __version__\r\nfrom .core import run\n\
        VERSION: tuple = (1, 0)\n__author__='someone'\n__all__ = ('run',)\n__build__ = compute()\n\
        __notes__ = (\n    'more')\nif run:\n    __version__ = '0'\n";
    assert_eq!(
        python_outline::outline(module),
        "\"\"\"An outline.\"\"\"\nfrom ._version import __version__\nVERSION: tuple = (1, 0)\n__author__='someone'\n"
    );
}
