//! Names that mean something to the host.

use std::ffi::OsStr;
use std::path::{Component, Path};

use doberman_host::one_line;

/// Whether some file system takes `name` for `.git`: in another case, with dots or spaces after it, with
/// invisible characters in it, or by its short name.
pub fn is_git_directory(name: &OsStr) -> bool {
    let is_invisible = |letter: &char| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = name
        .to_string_lossy()
        .chars()
        .filter(|letter| !is_invisible(letter))
        .collect();
    name.split(['\\', ':']).any(|part| {
        let part = part.trim_end_matches(['.', ' ']);
        part.eq_ignore_ascii_case(".git") || part.eq_ignore_ascii_case("git~1")
    })
}

pub fn has_control_character(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    one_line(&name) != name
}

/// Whether `path` is relative, goes only downwards, and stays out of git's files.
pub fn is_plain(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    !bytes.contains(&0)
        && bytes
            .split(|byte| *byte == b'/')
            .all(|name| !matches!(name, b"" | b"." | b".."))
        && path
            .components()
            .all(|part| matches!(part, Component::Normal(name) if !is_git_directory(name)))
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
    let matches = |pattern: &&str| match (pattern.strip_suffix('/'), pattern.strip_prefix('*')) {
        // The last name counts too: it may be a link to a directory.
        (Some(directory), _) => path.split('/').any(|name| name == directory),
        (_, Some(ending)) => path.ends_with(ending),
        _ => path.rsplit('/').next() == Some(pattern),
    };
    RUN_BY_THE_HOST
        .iter()
        .find(|(_, patterns)| patterns.iter().any(matches))
        .map(|(why, _)| *why)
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
