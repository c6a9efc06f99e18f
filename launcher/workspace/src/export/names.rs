//! Names that mean something to the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use doberman_host::{Directory, is_unsafe};

pub const PATCH: &str = "changes.patch";
pub const BUNDLE: &str = "commits.bundle";
pub const RECEIPT: &str = "receipt.json";
/// What doberman itself writes to the output directory.
pub const OWN_RESULTS: [&str; 3] = [PATCH, BUNDLE, RECEIPT];
/// Git takes no directory for a repository unless it holds this file.
pub const GIT_HEAD: &str = "HEAD";

/// Whether one of doberman's own results has this name in the output directory.
pub fn is_reserved(name: &Path) -> bool {
    OWN_RESULTS
        .iter()
        .any(|reserved| name.as_os_str().eq_ignore_ascii_case(reserved))
}

/// Whether some file system takes `name` for `.git`: in another case, with dots or spaces after it, with
/// invisible characters in it, or by its short name.
pub fn is_dot_git(name: &OsStr) -> bool {
    let visible = name.to_string_lossy().replace(is_ignored_by_hfs, "");
    // NTFS ends a name at either of these.
    visible.split(['\\', ':']).any(|part| {
        let part = part.trim_end_matches(['.', ' ']);
        part.eq_ignore_ascii_case(".git") || part.eq_ignore_ascii_case("git~1")
    })
}

fn is_ignored_by_hfs(letter: char) -> bool {
    matches!(
        letter,
        '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'
    )
}

/// Whether `top`, or a directory on the way from it down to `directory`, holds git's own files under
/// any name: a bare repository, or one that a `.git` file points to.
pub fn passes_git_directory(top: &Directory, directory: &Path) -> bool {
    if is_git_directory(top) {
        return true;
    }
    let mut reached = None;
    for name in directory {
        let Ok(next) = reached.as_ref().unwrap_or(top).directory(name) else {
            // Nothing can be written there but by making a new directory.
            return false;
        };
        if is_git_directory(&next) {
            return true;
        }
        reached = Some(next);
    }
    false
}

fn is_git_directory(directory: &Directory) -> bool {
    let holds = |name| directory.status(name).is_ok();
    // A linked worktree's directory names the one that has the objects.
    holds(GIT_HEAD) && (holds("objects") || holds("commondir"))
}

pub fn has_control_character(name: &OsStr) -> bool {
    name.to_string_lossy().contains(is_unsafe)
}

/// Whether a directory can hold something of this name.
pub fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}

/// Whether `path` is relative and goes only downwards.
pub fn is_path(path: &Path) -> bool {
    let mut names = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
    names.all(is_file_name)
}

/// Whether it also stays out of `.git`.
pub fn is_plain(path: &Path) -> bool {
    is_path(path) && !path.iter().any(is_dot_git)
}

/// Kinds of files that a tool on the host acts on without being asked to run them. A name that ends in a
/// slash is a directory, and one that starts with `*` an ending. All are in lower case.
const RUN_BY_THE_HOST: [(&str, &[&str]); 5] = [
    (
        "CI runs it",
        &[
            ".github/",
            ".gitea/",
            ".forgejo/",
            ".circleci/",
            ".buildkite/",
            ".ci/",
            ".woodpecker/",
            ".gitlab/",
            ".gitlab-ci.yml",
            ".travis.yml",
            ".drone.yml",
            ".woodpecker.yml",
            ".cirrus.yml",
            "jenkinsfile",
            "azure-pipelines.yml",
            "bitbucket-pipelines.yml",
            "appveyor.yml",
            "cloudbuild.yaml",
            "buildspec.yml",
        ],
    ),
    (
        "editors and coding agents act on it",
        &[
            ".vscode/",
            ".idea/",
            ".zed/",
            ".helix/",
            ".devcontainer/",
            ".claude/",
            ".codex/",
            ".cursor/",
            ".gemini/",
            ".devcontainer.json",
            ".mcp.json",
            ".exrc",
            ".vimrc",
            ".nvim.lua",
            ".dir-locals.el",
            "*.code-workspace",
            "agents.md",
            "claude.md",
            "gemini.md",
            ".cursorrules",
        ],
    ),
    (
        "git acts on it",
        &[
            ".githooks/",
            ".husky/",
            ".gitattributes",
            ".gitmodules",
            ".gitconfig",
            ".lfsconfig",
            "head",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
        ],
    ),
    (
        "a shell runs it",
        &[
            ".envrc",
            ".bashrc",
            ".bash_profile",
            ".profile",
            ".zshrc",
            ".zshenv",
            "mise.toml",
            ".mise.toml",
            "flake.nix",
            "shell.nix",
        ],
    ),
    (
        "builds and installs run it",
        &[
            ".cargo/",
            ".mvn/",
            ".yarn/",
            "package.json",
            ".npmrc",
            ".yarnrc",
            ".yarnrc.yml",
            ".pnpmfile.cjs",
            "setup.py",
            "pyproject.toml",
            "conftest.py",
            "sitecustomize.py",
            "tox.ini",
            "noxfile.py",
            "*.pth",
            "cargo.toml",
            "build.rs",
            "rust-toolchain.toml",
            "makefile",
            "gnumakefile",
            "justfile",
            "cmakelists.txt",
            "gemfile",
            "rakefile",
            "pom.xml",
            "*.gradle",
            "*.gradle.kts",
            "gradlew",
            "gradle-wrapper.properties",
            "composer.json",
            "compose.yaml",
            "docker-compose.yml",
            "vagrantfile",
        ],
    ),
];

/// Why the host may come to run what is at `path`.
pub fn hazard(path: &Path) -> Option<&'static str> {
    let path = path.to_string_lossy().to_lowercase();
    RUN_BY_THE_HOST
        .iter()
        .find(|(_, patterns)| patterns.iter().any(|pattern| matches(pattern, &path)))
        .map(|(why, _)| *why)
}

fn matches(pattern: &str, path: &str) -> bool {
    if let Some(directory) = pattern.strip_suffix('/') {
        // The last name counts too: it may be a link to a directory.
        return path.split('/').any(|name| name == directory);
    }
    if let Some(ending) = pattern.strip_prefix('*') {
        return path.ends_with(ending);
    }
    path.rsplit('/').next() == Some(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_paths_are_plain() {
        for path in ["a", "a/b c", ".github/x", ".gitignore", "a.git", "..a"] {
            assert!(is_plain(path.as_ref()), "{path}");
        }
        for path in [
            "",
            "/a",
            "../a",
            "a/../b",
            "a/./b",
            "a//b",
            "a/",
            ".git/config",
            "a/.GIT/x",
            ".git. /x",
            "GIT~1/x",
            ".g\u{200c}it/x",
        ] {
            assert!(!is_plain(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn files_that_the_host_runs_are_told_from_those_that_it_does_not() {
        for path in [
            ".github/workflows/a.yml",
            "web/package.json",
            "Makefile",
            ".vscode",
            "a/b.pth",
            ".envrc",
        ] {
            assert!(hazard(path.as_ref()).is_some(), "{path}");
        }
        for path in [
            "src/main.rs",
            "README.md",
            "docs/makefile.md",
            "github/a.yml",
        ] {
            assert_eq!(hazard(path.as_ref()), None, "{path}");
        }
    }
}
