//! Python: uv, Poetry and pip, each into the project's `.venv`, with the project itself editable.

use std::path::Path;

use toml::{Table, Value};

use super::files::Files;
use super::{Recipe, python_outline};
use crate::capture::Error;

pub const LOCKS: [&str; 3] = ["uv.lock", "poetry.lock", "requirements.txt"];
const SETTINGS: [&str; 2] = ["uv.toml", "poetry.toml"];
/// The extras and groups that hold what tests need. The last is taken only if there is no other.
const TEST_NAMES: [&str; 4] = ["test", "tests", "testing", "dev"];
/// Of these, the first that is there is installed.
const TEST_REQUIREMENTS: [&str; 13] = [
    "requirements-test.txt",
    "requirements-tests.txt",
    "requirements_test.txt",
    "test-requirements.txt",
    "test_requirements.txt",
    "requirements/test.txt",
    "requirements/tests.txt",
    "requirements/testing.txt",
    "tests/requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements/dev.txt",
];
const PYTEST_FILES: [&str; 3] = ["pytest.ini", "conftest.py", "tests/conftest.py"];
const SCRIPT: &str = include_str!("scripts/python.sh");

/// The script's arguments after the installer's name: pairs of a kind and a name.
type Wanted = Vec<[&'static str; 2]>;

struct Project<'a> {
    files: &'a Files<'a>,
    top: &'a Path,
    /// Empty if it is missing or malformed. The installer will say what is wrong with it.
    pyproject: Table,
    /// The text of the other manifests, and of tox's settings.
    others: String,
}

pub fn add(recipe: &mut Recipe<'_>, files: &Files<'_>, top: &Path) -> Result<(), Error> {
    let project = Project::read(files, top)?;
    let (installer, wanted) = project.choose();
    if installer == "pip" && wanted.is_empty() {
        return Ok(());
    }
    for name in LOCKS.into_iter().chain(SETTINGS) {
        recipe.inputs.add_whole(&top.join(name));
    }
    for path in files.with_extension(top, &["txt", "in"]) {
        if installer == "pip" && is_requirements(path) {
            recipe.inputs.add_whole(path);
        }
    }
    python_outline::add_packages(&mut recipe.inputs, files)?;

    let arguments: Vec<_> = [installer].into_iter().chain(wanted.concat()).collect();
    let verb = if installer == "uv" { "sync" } else { "install" };
    recipe.add_step(&format!("{installer} {verb}"), top, SCRIPT, &arguments);
    recipe.makes_virtualenv |= top.as_os_str().is_empty();
    Ok(())
}

fn is_requirements(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    text.contains("requirements") || text.contains("constraints")
}

impl<'a> Project<'a> {
    fn read(files: &'a Files<'a>, top: &'a Path) -> Result<Self, Error> {
        let mut others = String::new();
        for name in ["setup.py", "setup.cfg", "tox.ini"] {
            others += &files.text(&top.join(name))?;
        }
        let pyproject = files.text(&top.join("pyproject.toml"))?;
        Ok(Self {
            files,
            top,
            pyproject: pyproject.parse().unwrap_or_default(),
            others,
        })
    }

    fn choose(&self) -> (&'static str, Wanted) {
        let extras = self.test_names("extra", &["project", "optional-dependencies"]);
        let groups = self.test_names("group", &["dependency-groups"]);
        if self.files.has(self.top, "uv.lock") {
            return ("uv", [extras, groups].concat());
        }
        if self.files.has(self.top, "poetry.lock") || self.get(&["tool", "poetry"]).is_some() {
            let own_groups = self.test_names("group", &["tool", "poetry", "group"]);
            return ("poetry", [extras, own_groups].concat());
        }

        let mut wanted = self.requirements();
        if self.is_package() {
            wanted.push(["editable", "."]);
            wanted.extend(extras);
            wanted.extend(self.extras_of_setuptools());
        }
        wanted.extend(groups);
        if !wanted.is_empty() && self.uses_pytest() {
            wanted.push(["tool", "pytest"]);
        }
        ("pip", wanted)
    }

    fn get(&self, key: &[&str]) -> Option<&Value> {
        let (first, rest) = key.split_first()?;
        let mut rest = rest.iter();
        rest.try_fold(self.pyproject.get(*first)?, |value, part| value.get(part))
    }

    fn test_names(&self, kind: &'static str, table: &[&str]) -> Wanted {
        let table = self.get(table);
        preferred(kind, |name| {
            table.is_some_and(|table| table.get(name).is_some())
        })
    }

    /// Their manifests are programs, so this is a guess. An extra that does not exist is only warned of.
    fn extras_of_setuptools(&self) -> Wanted {
        let Some((_, extras)) = self.others.split_once("extras_require") else {
            return Vec::new();
        };
        let words = super::files::words(extras);
        preferred("extra", |name| words.contains(name))
    }

    fn requirements(&self) -> Wanted {
        let is_there = |name: &&str| self.files.has(self.top, name);
        let main = Some("requirements.txt").filter(is_there);
        let for_tests = TEST_REQUIREMENTS.into_iter().find(is_there);
        let both = main.into_iter().chain(for_tests);
        both.map(|name| ["requirements", name]).collect()
    }

    fn is_package(&self) -> bool {
        self.pyproject.contains_key("project")
            || self.pyproject.contains_key("build-system")
            || self.files.has(self.top, "setup.py")
    }

    fn uses_pytest(&self) -> bool {
        self.get(&["tool", "pytest"]).is_some()
            || self.others.contains("pytest")
            || PYTEST_FILES
                .iter()
                .any(|name| self.files.has(self.top, name))
    }
}

fn preferred(kind: &'static str, exists: impl Fn(&str) -> bool) -> Wanted {
    let mut names: Vec<_> = TEST_NAMES.into_iter().filter(|name| exists(name)).collect();
    if names.len() > 1 {
        names.retain(|name| *name != "dev");
    }
    names.into_iter().map(|name| [kind, name]).collect()
}
