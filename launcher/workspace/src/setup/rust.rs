//! Rust: the dependencies are fetched, and built against outlines of the project's own crates.

use std::path::Path;

use super::Recipe;
use super::files::{Files, follow, has_extension, words};
use crate::capture::Error;

const MANIFEST: &str = "Cargo.toml";
pub const LOCKS: [&str; 1] = ["Cargo.lock"];
const SETTINGS: [&str; 2] = [".cargo/config.toml", ".cargo/config"];
const USUAL_TARGETS: [&str; 3] = ["src/lib.rs", "src/main.rs", "build.rs"];
/// Where cargo looks for a target that the manifest only names.
const TARGET_DIRECTORIES: [&str; 4] = ["src/bin", "tests", "benches", "examples"];
/// cargo notes the variable, which only set-up has, and so never takes what it built of this for the real file.
const OUTLINE: &str = "//! An outline.\n#![allow(warnings)]\n\
    const _: Option<&str> = option_env!(\"DOBERMAN_SETUP\");\nfn main() {}\n";

pub fn add(recipe: &mut Recipe<'_>, files: &Files<'_>, top: &Path) -> Result<(), Error> {
    if !files.has(top, MANIFEST) {
        return Ok(());
    }
    let mut is_vendored = false;
    for name in LOCKS.into_iter().chain(SETTINGS) {
        recipe.inputs.add_whole(&top.join(name));
        is_vendored |=
            SETTINGS.contains(&name) && files.text(&top.join(name))?.contains("vendored");
    }
    if is_vendored {
        return Ok(());
    }
    // A path dependency may lie beside the project.
    for manifest in files.named(Path::new(""), &[MANIFEST]) {
        recipe.inputs.add_whole(manifest);
        outline_targets(recipe, files, manifest)?;
    }
    recipe.add_step("cargo build", top, include_str!("scripts/cargo.sh"), &[]);
    Ok(())
}

/// Those that cargo finds by itself are left out, so that a new test does not run set-up again.
fn outline_targets(
    recipe: &mut Recipe<'_>,
    files: &Files<'_>,
    manifest: &Path,
) -> Result<(), Error> {
    let package = manifest.parent().unwrap_or(manifest);
    let text = files.text(manifest)?;
    let mut targets = USUAL_TARGETS.map(String::from).to_vec();
    for word in words(&text) {
        if has_extension(Path::new(word), &["rs"]) {
            targets.push(word.to_owned());
        }
        for directory in TARGET_DIRECTORIES {
            targets.push(format!("{directory}/{word}.rs"));
            targets.push(format!("{directory}/{word}/main.rs"));
        }
    }
    let mut targets: Vec<_> = targets
        .iter()
        .filter_map(|target| follow(package, target))
        .filter(|target| files.is_file(target))
        .collect();
    // A package needs at least one.
    if !USUAL_TARGETS[..2]
        .iter()
        .any(|name| files.has(package, name))
    {
        let found = TARGET_DIRECTORIES.map(|directory| files.beneath(&package.join(directory)));
        let sources = found.into_iter().flatten();
        targets.extend(sources.filter(|path| has_extension(path, &["rs"])));
    }
    for target in targets {
        recipe.inputs.add_outline(&target, OUTLINE);
    }
    Ok(())
}
