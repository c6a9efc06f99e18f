//! What a build backend needs of a Python package in order to install it as editable.
//!
//! | File | Set-up sees |
//! |---|---|
//! | Manifests; modules that hold only a version; the sources of native extensions | All of it |
//! | A top package's `__init__.py`, and modules that a manifest names | Its version and its like |
//! | Licences, and documents that a manifest names | Nothing but its name |
//! | Any other file that a manifest names | All of it |

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::{Files, follow, has_extension, is_aside, words};
use crate::capture::{Error, Excerpt};

const MANIFESTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const INIT: &str = "__init__.py";
/// Where a package's modules may start.
const IMPORT_ROOTS: [&str; 4] = ["", "src", "lib", "python"];
const VERSION_MODULES: [&str; 5] = ["version", "_version", "__version__", "__about__", "_about"];
/// Parts of a build that no manifest names.
const BUILD_FILES: [&str; 5] = [
    "hatch_build.py",
    "pdm_build.py",
    "build.py",
    "versioneer.py",
    "hatch.toml",
];
const LICENCES: [&str; 6] = [
    "LICENSE",
    "LICENSE.txt",
    "LICENSE.md",
    "LICENSE.rst",
    "LICENCE",
    "COPYING",
];
/// Each sign in a manifest that something is compiled.
const NATIVE_SIGNS: [&str; 8] = [
    "ext_modules",
    "ext-modules",
    "cffi_modules",
    "mesonpy",
    "scikit_build",
    "maturin",
    "setuptools-rust",
    "setuptools_rust",
];
const NATIVE_EXTENSIONS: [&str; 14] = [
    "c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "pxi", "rs", "build", "cmake", "f90", "in",
];
const NATIVE_FILES: [&str; 3] = ["CMakeLists.txt", "Cargo.toml", "Cargo.lock"];

/// Adds every package of the workspace, since a path dependency may lie anywhere in it.
pub fn add_packages(inputs: &mut Excerpt<'_>, files: &Files<'_>) -> Result<(), Error> {
    let top = Path::new("");
    let packages: BTreeSet<_> = files.directories_with(top, &MANIFESTS).collect();
    for package in packages {
        add_package(inputs, files, package)?;
    }
    for init in files.named(top, &[INIT]) {
        let package = init.parent().unwrap_or(top);
        let is_outermost = !files.has(package.parent().unwrap_or(top), INIT);
        if is_outermost && !is_aside(package) {
            add_module(inputs, files, init)?;
            for name in VERSION_MODULES {
                inputs.add_whole(&package.join(name).with_extension("py"));
            }
        }
    }
    Ok(())
}

fn add_package(inputs: &mut Excerpt<'_>, files: &Files<'_>, package: &Path) -> Result<(), Error> {
    let mut text = String::new();
    for name in MANIFESTS {
        text += &files.text(&package.join(name))?;
        text.push('\n');
    }
    for name in MANIFESTS.into_iter().chain(BUILD_FILES) {
        inputs.add_whole(&package.join(name));
    }
    if NATIVE_SIGNS.iter().any(|sign| text.contains(sign)) {
        let is_native = |path: &PathBuf| {
            has_extension(path, &NATIVE_EXTENSIONS)
                || NATIVE_FILES.iter().any(|it| path.ends_with(it))
        };
        for path in files.beneath(package).into_iter().filter(is_native) {
            inputs.add_whole(&path);
        }
    }

    // This plugin cuts pieces out of the documents, and fails where it finds none.
    let needs_documents = text.contains("fancy-pypi-readme");
    let named = words(&text).into_iter().chain(LICENCES);
    for path in named.flat_map(|word| meanings(package, word)) {
        if !files.is_file(&path) {
            continue;
        }
        let is_licence = LICENCES.iter().any(|name| path.ends_with(name));
        let is_document = has_extension(&path, &["md", "rst"]);
        if has_extension(&path, &["py"]) {
            add_module(inputs, files, &path)?;
        } else if is_licence || (is_document && !needs_documents) {
            inputs.add_outline(&path, "An outline.\n");
        } else {
            inputs.add_whole(&path);
        }
    }
    Ok(())
}

/// The files that a word of a manifest may stand for: a path, a module, or an attribute of one.
fn meanings(package: &Path, word: &str) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(follow(package, word));
    let module = word.replace('-', "_").replace('.', "/");
    let without_attribute = module.rsplit_once('/').map(|(module, _)| module.to_owned());
    let lower_case = module.to_lowercase();
    for module in [module, lower_case].into_iter().chain(without_attribute) {
        for root in IMPORT_ROOTS.map(|root| package.join(root)) {
            paths.extend(follow(&root, &format!("{module}.py")));
            paths.extend(follow(&root, &format!("{module}/{INIT}")));
        }
    }
    paths
}

fn add_module(inputs: &mut Excerpt<'_>, files: &Files<'_>, path: &Path) -> Result<(), Error> {
    let stem = path.file_stem().unwrap_or_default();
    if VERSION_MODULES.iter().any(|name| stem == *name) {
        inputs.add_whole(path);
    } else {
        inputs.add_outline(path, outline(&files.text(path)?));
    }
    Ok(())
}

/// A docstring, which some backends demand, and the lines that give the version, the author and the like.
pub fn outline(module: &str) -> String {
    let kept = module
        .lines()
        .filter(|line| imports_version(line) || sets_metadata(line));
    let lines = ["\"\"\"An outline.\"\"\""].into_iter().chain(kept);
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn imports_version(line: &str) -> bool {
    let Some((module, names)) = line.split_once(" import ") else {
        return false;
    };
    let last = module.rsplit('.').next().unwrap_or_default();
    line.starts_with("from ") && VERSION_MODULES.contains(&last) && is_complete(names)
}

/// As in `__version__ = "1.0"` or `VERSION: tuple = (1, 0)`.
fn sets_metadata(line: &str) -> bool {
    let Some((target, value)) = line.rsplit_once(" = ").or_else(|| line.split_once('=')) else {
        return false;
    };
    let name = target.split([':', ' ']).next().unwrap_or_default();
    let is_special = name.starts_with("__") && name.ends_with("__") && name != "__all__";
    let is_version = name.to_lowercase().starts_with("version");
    let is_literal = value.trim_start().starts_with(['"', '\'', '(']);
    (is_special || is_version) && is_literal && is_complete(value)
}

/// Whether the statement ends on its line.
fn is_complete(text: &str) -> bool {
    let count = |part: &str| text.matches(part).count();
    let has_long_string = count("\"\"\"") + count("'''") > 0;
    count("(") == count(")") && !has_long_string && !text.trim_end().ends_with('\\')
}
