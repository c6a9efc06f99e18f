//! What set-up runs, and which files it sees.
//!
//! Under `detect`, the workspace only chooses: each script and each argument here is a constant, and runs in a guest.
//!
//! Installing a project needs some of its source, which must not be an input, or every edit would run set-up again.
//! So set-up gets *outlines* of such files: only what a package manager looks for. The command sees the real files,
//! since the layer lies beneath them.

mod files;
mod node;
mod python;
mod python_outline;
mod rust;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use doberman_profiles::Setup;

use self::files::Files;
use crate::capture::{Capture, Error, Excerpt, quoted};

/// Comes before each built-in script.
const PRELUDE: &str = include_str!("scripts/prelude.sh");
/// Projects of one language, beside one at the top.
const MAX_PROJECTS: usize = 8;
/// How many directories deep they are looked for.
const MAX_DEPTH: usize = 2;

pub struct Recipe<'a> {
    pub steps: Vec<Step>,
    pub inputs: Excerpt<'a>,
    /// Whether it makes `.venv` at the top of the workspace.
    pub makes_virtualenv: bool,
    pub warnings: Vec<String>,
}

pub struct Step {
    /// What the user knows it as.
    pub name: String,
    /// Relative to the workspace.
    pub directory: PathBuf,
    pub argv: Vec<OsString>,
}

impl<'a> Recipe<'a> {
    /// None if there is nothing to run.
    pub fn choose(setup: &Setup, workspace: &'a Capture) -> Result<Option<Self>, Error> {
        let mut recipe = Self {
            steps: Vec::new(),
            inputs: Excerpt::of(workspace),
            makes_virtualenv: false,
            warnings: Vec::new(),
        };
        if let Some(command) = &setup.run {
            recipe.steps.push(Step {
                name: command.clone(),
                directory: PathBuf::new(),
                argv: ["sh", "-ec", command].map(OsString::from).into(),
            });
        }
        if setup.detect {
            recipe.detect(&Files::of(workspace))?;
        }
        if recipe.steps.is_empty() {
            return Ok(None);
        }
        recipe.add_named_inputs(setup, workspace);
        Ok(Some(recipe))
    }

    fn detect(&mut self, files: &Files<'_>) -> Result<(), Error> {
        for top in self.projects(files, &python::LOCKS) {
            python::add(self, files, top)?;
        }
        for top in self.projects(files, &node::LOCKS) {
            node::add(self, files, top)?;
        }
        for top in self.projects(files, &rust::LOCKS) {
            rust::add(self, files, top)?;
        }
        for top in self.projects(files, &["go.sum"]) {
            self.add_go(files, top);
        }
        for top in self.projects(files, &["Gemfile.lock"]) {
            self.add_bundler(files, top);
        }
        Ok(())
    }

    /// The top of the workspace, which needs no lock file, and the directories near it that have one.
    fn projects<'files>(&mut self, files: &Files<'files>, locks: &[&str]) -> Vec<&'files Path> {
        let top = Path::new("");
        let is_near = |directory: &&Path| (1..=MAX_DEPTH).contains(&directory.iter().count());
        let mut locked: BTreeSet<_> = files.directories_with(top, locks).filter(is_near).collect();
        locked.retain(|directory| !files::is_aside(directory));
        if let Some(first) = locked.iter().nth(MAX_PROJECTS) {
            self.warnings.push(format!(
                "set-up leaves out {} and the projects after it: it takes {MAX_PROJECTS} of a language",
                quoted(first)
            ));
        }
        let locked = locked.into_iter().take(MAX_PROJECTS);
        [top].into_iter().chain(locked).collect()
    }

    fn add_go(&mut self, files: &Files<'_>, top: &Path) {
        let is_module = files.has(top, "go.sum") || files.has(top, "go.work");
        if !is_module || files.has(top, "vendor/modules.txt") {
            return;
        }
        for path in files.named(top, &["go.mod", "go.sum", "go.work", "go.work.sum"]) {
            self.inputs.add_whole(path);
        }
        self.add_step("go mod download", top, include_str!("scripts/go.sh"), &[]);
    }

    fn add_bundler(&mut self, files: &Files<'_>, top: &Path) {
        if !files.has(top, "Gemfile") {
            return;
        }
        let names = ["Gemfile", "Gemfile.lock", ".ruby-version", "version.rb"];
        let gems = files.with_extension(top, &["gemspec"]);
        for path in files.named(top, &names).chain(gems) {
            self.inputs.add_whole(path);
        }
        self.add_step(
            "bundle install",
            top,
            include_str!("scripts/bundler.sh"),
            &[],
        );
    }

    /// Nothing of the workspace's can be among the `arguments`, which are constants.
    fn add_step(&mut self, name: &str, directory: &Path, script: &str, arguments: &[&'static str]) {
        let script = format!("{PRELUDE}{script}");
        let argv = ["sh", "-ec", &script, "set-up"];
        self.steps.push(Step {
            name: name.to_owned(),
            directory: directory.to_owned(),
            argv: argv.iter().chain(arguments).map(OsString::from).collect(),
        });
    }

    fn add_named_inputs(&mut self, setup: &Setup, workspace: &Capture) {
        for pattern in &setup.inputs {
            let files = workspace.original.files();
            let named: Vec<_> = files.filter(|path| pattern.matches(path)).collect();
            if named.is_empty() {
                let warning = format!("set-up's input \"{pattern}\" names no file that entered");
                self.warnings.push(warning);
            }
            for path in named {
                self.inputs.add_whole(path);
            }
        }
    }
}
