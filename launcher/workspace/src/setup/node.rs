//! Node: npm, pnpm and Yarn.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Recipe;
use super::files::{Files, follow};
use crate::capture::Error;

const MANIFEST: &str = "package.json";
const PNPM_LOCK: &str = "pnpm-lock.yaml";
const YARN_LOCK: &str = "yarn.lock";
const NPM_LOCKS: [&str; 2] = ["package-lock.json", "npm-shrinkwrap.json"];
pub const LOCKS: [&str; 4] = [PNPM_LOCK, YARN_LOCK, NPM_LOCKS[0], NPM_LOCKS[1]];
/// Files and directories at a project's top that an install reads.
const SETTINGS: [&str; 10] = [
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".yarn/cache",
    ".yarn/patches",
    ".yarn/plugins",
    ".yarn/releases",
    ".pnpmfile.cjs",
    "pnpm-workspace.yaml",
    "patches",
];
const DEPENDENCY_LISTS: [&str; 4] = [
    "dependencies",
    "devDependencies",
    "optionalDependencies",
    "resolutions",
];
const SCRIPT: &str = include_str!("scripts/node.sh");

pub fn add(recipe: &mut Recipe<'_>, files: &Files<'_>, top: &Path) -> Result<(), Error> {
    if !files.has(top, MANIFEST) {
        return Ok(());
    }
    for name in LOCKS.into_iter().chain(SETTINGS) {
        for path in files.beneath(&top.join(name)) {
            recipe.inputs.add_whole(&path);
        }
    }
    let mut copied = BTreeSet::new();
    for manifest in files.named(top, &[MANIFEST]) {
        copied.extend(add_package(recipe, files, manifest)?);
    }
    for file in copied.iter().flat_map(|path| files.beneath(path)) {
        recipe.inputs.add_whole(&file);
    }
    let [manager, version] = choose_manager(files, top)?;
    let name = format!("{manager} install");
    recipe.add_step(&name, top, SCRIPT, &[manager, version]);
    Ok(())
}

/// The program, and the version that reads the lock file. One that the project names itself comes first.
fn choose_manager(files: &Files<'_>, top: &Path) -> Result<[&'static str; 2], Error> {
    let manifest = parse(&files.text(&top.join(MANIFEST))?).unwrap_or_default();
    let named = manifest.get("packageManager").and_then(Value::as_str);
    let is_chosen = |manager: &str, lock: &str| match named {
        Some(named) => named.starts_with(manager),
        None => files.has(top, lock),
    };
    if is_chosen("pnpm@", PNPM_LOCK) {
        let lock = files.text(&top.join(PNPM_LOCK))?;
        let mut lines = lock.lines();
        let format = lines.find_map(|line| line.strip_prefix("lockfileVersion:"));
        let format = format.unwrap_or_default().trim_matches([' ', '\'', '"']);
        return Ok(match format.split('.').next() {
            Some("5") => ["pnpm", "7"],
            Some("6") => ["pnpm", "8"],
            _ => ["pnpm", "10"],
        });
    }
    let has_npm_lock = NPM_LOCKS.iter().any(|lock| files.has(top, lock));
    if is_chosen("yarn@", YARN_LOCK) && (named.is_some() || !has_npm_lock) {
        let is_current = files.text(&top.join(YARN_LOCK))?.contains("__metadata:");
        return Ok(["yarn", if is_current { "4" } else { "1" }]);
    }
    Ok(["npm", ""])
}

/// The package's own scripts would need its source, so set-up sees the manifest without them.
///
/// Returns its `file:` dependencies, which an install may copy rather than link.
fn add_package(
    recipe: &mut Recipe<'_>,
    files: &Files<'_>,
    path: &Path,
) -> Result<Vec<PathBuf>, Error> {
    let Some(mut manifest) = parse(&files.text(path)?) else {
        // The package manager will say what is wrong with it, if it matters.
        recipe.inputs.add_whole(path);
        return Ok(Vec::new());
    };
    let directory = path.parent().unwrap_or(path);
    // A program is linked only if its file is there.
    for program in strings(manifest.get("bin")) {
        if let Some(program) = follow(directory, program) {
            recipe.inputs.add_outline(&program, "#!/usr/bin/env node\n");
        }
    }
    let wanted = DEPENDENCY_LISTS.map(|list| strings(manifest.get(list)));
    let local = wanted.iter().flatten();
    let local = local.filter_map(|wanted| follow(directory, wanted.strip_prefix("file:")?));
    let copied = local.filter(|it| !directory.starts_with(it)).collect();

    let scripts = manifest.remove("scripts");
    let applies_patches = |script: &&str| script.contains("patch-package");
    if strings(scripts.as_ref()).iter().any(applies_patches) {
        manifest.insert("scripts".into(), json!({ "postinstall": "patch-package" }));
    }
    let outline = format!("{:#}\n", Value::Object(manifest));
    recipe.inputs.add_outline(path, outline);
    Ok(copied)
}

fn parse(text: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(text).ok()
}

/// A string, or those in an object.
fn strings(value: Option<&Value>) -> Vec<&str> {
    match value {
        Some(Value::String(text)) => vec![text],
        Some(Value::Object(object)) => object.values().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}
