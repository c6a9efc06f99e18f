//! pnpm, Yarn and uv behind a company's mirror, which wants a login even for the package managers themselves.

use std::fs;
use std::path::Path;

use data_encoding::{BASE64, HEXLOWER};
use serde_json::json;
use sha1::{Digest, Sha1};

use super::{DEV, unused_variable, write_sealed_env};
use crate::clients::site::{Request, Response, Site};
use crate::clients::user_with_packages;
use crate::harness::{Ran, User, random, write};
use crate::setup::{layer, patched_files};

const PNPM: [&str; 2] = ["pnpm", "9.15.9"];
const YARN_1: [&str; 2] = ["yarn", "1.22.22"];
const YARN_4: [&str; 2] = ["@yarnpkg/cli-dist", "4.9.2"];
const PEBBLE: [&str; 2] = ["@rocks/pebble", "1.0.0"];
/// Yarn treats a package without a scope differently.
const UNSCOPED: [&str; 2] = ["ms", "2.1.3"];

struct Company {
    user: User,
    mirror: Site,
    token: String,
}

impl Company {
    fn new() -> Self {
        let (user, token) = (user_with_packages(), random(32));
        write_sealed_env(&user);
        user.write(".gitignore", "node_modules\n.venv\n.env\n.yarn\n.pnp.*\n");
        user.git(&["init", "--quiet"]);
        let files = user.path("files");
        let logins = [
            format!("Bearer {token}"),
            format!("Basic {}", basic(&token)),
        ];
        let mirror = Site::plain(move |request| {
            if logins
                .iter()
                .all(|it| it != request.header("authorization"))
            {
                return Response::new(401, "").with("www-authenticate: Basic realm=mirror");
            }
            answer(request, &files).unwrap_or_else(|| Response::new(404, ""))
        });
        let company = Self {
            user,
            mirror,
            token,
        };
        company.set_npm_login(&format!("_authToken={}", company.token));
        company
    }

    /// Has one of the host's own clients put a public package in the mirror.
    fn stock(&self, command: &str) {
        let script = format!("cd files; {command}");
        Ran::of(self.user.program("sh").args(["-ec", &script])).success();
    }

    fn set_npm_login(&self, login: &str) {
        let place = format!("//127.0.0.1:{}/npm/", self.mirror.port);
        let settings = format!("registry=http:{place}\n{place}:{login}\n");
        write(&self.user.path("npmrc"), settings);
    }

    /// Checks that nothing was refused and that the login stayed out.
    fn run(&self, flags: &[&str], script: &str) -> String {
        let flags = [&DEV[..], &["--fail-on-block"], flags].concat();
        let shown = format!("set -e; {script}; env >&2; cat ~/.npmrc ~/.yarnrc.yml >&2");
        let index = format!(
            "http://me:{}@127.0.0.1:{}/pip",
            self.token, self.mirror.port
        );
        let mut command = self.user.run_command(&flags, &shown);
        command.env("PIP_INDEX_URL", index);
        command.env("NPM_CONFIG_USERCONFIG", self.user.path("npmrc"));
        let ran = Ran::of(command.env_remove("NPM_CONFIG_REGISTRY")).success();
        assert!(!ran.stderr.contains(&self.token));
        assert!(!ran.stderr.contains(&basic(&self.token)));
        assert_eq!(self.user.refusals(), [json!(null); 0]);
        ran.stdout
    }

    /// Writes the lock file after a secret was read.
    fn lock(&self, command: &str) {
        self.run(&["--no-setup"], &format!("cat .env >/dev/null; {command}"));
        self.user.doberman(&["apply", "--yes"]).success();
    }

    /// The output of `test`, for which set-up has installed all.
    fn after_set_up(&self, test: &str) -> String {
        let output = self.run(&["--env", &unused_variable()], test);
        assert_eq!(layer(&self.user)["is_reused"], false);
        assert_eq!(self.user.events("egress"), [json!(null); 0]);
        assert_eq!(patched_files(&self.user), [""; 0]);
        output
    }

    fn with_node_project(manager: &str, [package, version]: [&str; 2]) -> Self {
        let company = Self::new();
        let unscoped = UNSCOPED.join("@");
        company.stock(&format!("npm pack --silent {package}@{version} {unscoped}"));
        let manifest = json!({
            "name": "app",
            "packageManager": format!("{manager}@{version}"),
            "dependencies": { PEBBLE[0]: PEBBLE[1], UNSCOPED[0]: UNSCOPED[1] },
            "scripts": { "test": "node -r ms -r @rocks/pebble -e 0" },
        });
        company
            .user
            .write("package.json", format!("{manifest:#}\n"));
        company
    }

    /// The lock file is written with a token, and set-up installs from it with a password.
    fn check_node(&self, [lock, test]: [&str; 2]) {
        self.lock(lock);
        self.set_npm_login(&format!("_auth={}", basic(&self.token)));
        assert_eq!(self.after_set_up(test), "npm package\n");
    }
}

fn basic(token: &str) -> String {
    BASE64.encode(format!("me:{token}").as_bytes())
}

fn answer(request: &Request, files: &Path) -> Option<Response> {
    let path = request.path.to_lowercase().replace("%2f", "/");
    if let Some(project) = path.strip_prefix("/pip/") {
        return python_page(project.trim_end_matches('/'), files);
    }
    if let Some(package) = path.strip_prefix("/npm/") {
        return npm_document(package, request.header("host"), files);
    }
    let file = fs::read(files.join(path.strip_prefix("/files/")?));
    Some(Response::new(200, file.ok()?))
}

fn python_page(project: &str, files: &Path) -> Option<Response> {
    let mut names = doberman_host::dirs::names_in(files).into_iter();
    let wheel = names.find(|name| name.starts_with(project) && name.contains("-py3-"))?;
    let hash = doberman_images::Digest::of(&fs::read(files.join(&wheel)).ok()?).hex();
    let page = format!("<a href='/files/{wheel}#sha256={hash}'>{wheel}</a>");
    Some(Response::new(200, page).with("content-type: text/html"))
}

/// `path` is a package's name, with or without its version.
fn npm_document(path: &str, host: &str, files: &Path) -> Option<Response> {
    let mut packages = [PNPM, YARN_1, YARN_4, PEBBLE, UNSCOPED].into_iter();
    let [name, version] = packages.find(|it| path == it[0] || path == it.join("/"))?;
    let file = name.replace("@rocks/", "").replace("@yarnpkg/", "yarnpkg-");
    let file = format!("{file}-{version}.tgz");
    let hash = Sha1::digest(fs::read(files.join(&file)).ok()?);
    // As on some forges, it does not lie beneath the registry's own path.
    let tarball = format!("http://{host}/files/{file}");
    let dist = json!({ "tarball": tarball, "shasum": HEXLOWER.encode(&hash) });
    let mut document = json!({ "name": name, "version": version, "dist": dist });
    if path == name {
        let tags = json!({ "latest": version });
        document = json!({ "name": name, "dist-tags": tags, "versions": { version: document } });
    }
    Some(Response::new(200, document.to_string()).with("content-type: application/json"))
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_pnpm() {
    Company::with_node_project("pnpm", PNPM).check_node(["pnpm install", "pnpm --silent test"]);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_yarn_1() {
    Company::with_node_project("yarn", YARN_1).check_node(["yarn", "yarn --silent test"]);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_current_yarn_from_the_mirror_or_from_the_project() {
    let company = Company::with_node_project("yarn", YARN_4);
    company.check_node(["yarn", "yarn test"]);

    // The mirror then has no Yarn at all.
    company.stock(
        "mkdir -p ../repo/.yarn/releases
        tar -xOf yarnpkg-*.tgz package/bin/yarn.js >../repo/.yarn/releases/yarn.cjs; rm yarnpkg-*.tgz",
    );
    company
        .user
        .write(".yarnrc.yml", "yarnPath: .yarn/releases/yarn.cjs\n");
    company.user.git(&["add", "--force", ".yarn/releases"]);
    assert_eq!(company.after_set_up("yarn test"), "npm package\n");
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_uv_installs_a_lock_file_that_names_another_index() {
    let company = Company::new();
    company.stock("python3 -m pip download --quiet pip");
    company.user.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['pebble']\n",
    );
    company.lock("uv lock");
    let test = "uv run python -m pebble";
    assert_eq!(company.after_set_up(test), "pip package\n");

    let lock = fs::read_to_string(company.user.workspace().join("uv.lock")).unwrap();
    let elsewhere = lock.replace("host.doberman.internal", "index.test");
    assert_ne!(lock, elsewhere);
    company.user.write("uv.lock", elsewhere);
    assert_eq!(company.after_set_up(test), "pip package\n");
}
