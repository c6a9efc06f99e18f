//! Real clients, unmodified, through the gate to servers on this machine's loopback.

pub mod site;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use doberman_images::Digest;
use serde_json::json;

use self::site::{Request, Response, Site};
use crate::harness::{Ran, User, random, write};

/// An image with these Debian packages, built once into the shared store and named after the list.
pub fn image_with(packages: &str) -> String {
    let user = User::new();
    let name = format!("test-clients-{:.8}", Digest::of(packages.as_bytes()).hex());
    let listed = user.doberman(&["image", "list"]).success().stdout;
    if !listed.contains(&name) {
        user.doberman(&["image", "build", &name, "--package", packages])
            .success();
    }
    name
}

pub fn user_with_packages() -> User {
    let user = User::new();
    Ran::of(
        user.program("bash")
            .args(["-c", include_str!("clients/packages.sh")]),
    )
    .success();
    user
}

/// A company's mirror of all three registries: it wants a login, and sends downloads to `files.test`.
fn mirror(request: &Request, token: &str, checksum: &str) -> Response {
    let basic = format!(
        "Basic {}",
        data_encoding::BASE64.encode(format!("me:{token}").as_bytes())
    );
    if ![basic.as_str(), &format!("Bearer {token}"), token]
        .contains(&request.header("authorization"))
    {
        return Response::new(401, "").with("www-authenticate: Basic realm=mirror");
    }
    let base = format!("http://{}", request.header("host"));
    let document = |value: serde_json::Value| {
        Response::new(200, value.to_string()).with("content-type: application/json")
    };
    match request.path.as_str() {
        "/pip/pebble/" => Response::new(200, "<a href='/pip/pebble-1.0-py3-none-any.whl'>x</a>")
            .with("content-type: text/html"),
        "/npm/@rocks%2fpebble" => {
            let version = json!({ "name": "@rocks/pebble", "version": "1.0.0", "dist": { "tarball": format!("{base}/npm/pebble-1.0.0.tgz") } });
            document(
                json!({ "name": "@rocks/pebble", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } }),
            )
        }
        "/cargo/config.json" => document(
            json!({ "dl": base + "/cargo/{crate}-{version}.crate", "auth-required": true }),
        ),
        "/cargo/pe/bb/pebble" => document(
            json!({ "name": "pebble", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum }),
        ),
        path => match path.rsplit_once("/pebble-") {
            Some((_, rest)) => {
                Response::new(302, "").with(format!("location: https://files.test/pebble-{rest}"))
            }
            None => Response::new(404, ""),
        },
    }
}

#[test]
fn pip_npm_and_cargo_use_the_hosts_mirror_and_login_even_after_a_secret_is_read() {
    let (user, token) = (user_with_packages(), random(32));
    let (files, expected) = (user.path("files"), token.clone());
    let checksum = Digest::of(&fs::read(files.join("pebble-1.0.0.crate")).unwrap()).hex();
    let mirror = Site::plain(move |request| mirror(request, &expected, &checksum));
    let (downloads, rule) = Site::secure(&user, "files.test", move |request| {
        Response::new(200, fs::read(files.join(&request.path[1..])).unwrap())
    });

    let address = format!("127.0.0.1:{}", mirror.port);
    write(
        &user.path("pip.conf"),
        format!("[global]\nindex-url = http://me:{token}@{address}/pip"),
    );
    write(
        &user.path("npmrc"),
        format!("registry=http://{address}/npm/\n//{address}/npm/:_authToken={token}"),
    );
    let replacement = "[source.crates-io]\nreplace-with = 'work'\n[registries.work]";
    write(
        &user.path("cargo/config.toml"),
        format!("{replacement}\nindex = 'sparse+http://{address}/cargo/'\ntoken = '{token}'"),
    );
    let head = "extends = 'build'\nimage = 'dev'\nregistries = ['pip', 'npm', 'cargo']";
    user.profile(
        "mirrored",
        &format!("{head}\n[output]\nmask = false\n{rule}when_tainted = 'fetch'"),
    );
    user.write(".env", format!("API_TOKEN={}", random(32)))
        .write("src/lib.rs", "");
    user.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\npebble = '1'",
    );

    let script = "set -e; cat .env >/dev/null
        npm install --prefix ~/node @rocks/pebble >&2 & npm=$!
        pip install --target ~/python pebble >&2; cargo fetch; wait $npm
        python3 ~/python/pebble.py; node ~/node/node_modules/@rocks/pebble; cat ~/.cargo/registry/src/*/pebble-*/src/lib.rs
        curl -so /dev/null -w '%{http_code}\\n' -X PUT $PIP_INDEX_URL/upload
        env >&2; cat /etc/doberman/npmrc /.cargo/config.toml >&2";
    let mut command = user.run_command(&["--profile", "mirrored"], script);
    command
        .env("PIP_CONFIG_FILE", user.path("pip.conf"))
        .env_remove("PIP_INDEX_URL")
        .env_remove("PIP_EXTRA_INDEX_URL");
    command
        .env("NPM_CONFIG_USERCONFIG", user.path("npmrc"))
        .env_remove("NPM_CONFIG_REGISTRY");
    let ran = Ran::of(command.env("CARGO_HOME", user.path("cargo"))).success();

    assert_eq!(
        ran.stdout,
        "pip package\nnpm package\n// cargo package\n403\n"
    );
    assert!(!ran.stderr.contains(&token));
    assert!(
        mirror
            .requests()
            .iter()
            .all(|request| request.method == "GET")
    );
    assert!(
        downloads
            .requests()
            .iter()
            .all(|request| request.header("authorization").is_empty())
    );
    let refused: Vec<_> = user
        .events("egress")
        .into_iter()
        .filter(|event| event["verdict"] != "PASS")
        .collect();
    assert_eq!(refused.len(), 1, "{refused:?}");
}

/// git's own server side, run as a CGI program.
fn git_backend(root: &Path, request: &Request) -> Response {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut git = Command::new("git");
    git.arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    git.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("REQUEST_METHOD", &request.method),
    ]);
    git.envs([
        ("CONTENT_TYPE", request.header("content-type")),
        ("GIT_PROTOCOL", request.header("git-protocol")),
    ]);
    let mut git = git.spawn().unwrap();
    git.stdin.take().unwrap().write_all(&request.body).unwrap();
    let output = git.wait_with_output().unwrap().stdout;
    let end = output
        .windows(4)
        .position(|end| end == b"\r\n\r\n")
        .unwrap();
    Response::new(200, &output[end + 4..]).with(String::from_utf8_lossy(&output[..end]))
}

#[test]
fn git_clones_and_pushes_but_not_a_secret() {
    let user = user_with_packages();
    let root = user.path("git");
    let (_site, rule) = Site::secure(&user, "git.test", move |request| {
        git_backend(&root, request)
    });
    user.profile(
        "git",
        &format!("extends = 'test'\n{rule}when_tainted = 'pass'"),
    );
    user.write(".env", format!("API_TOKEN={}", random(32)));

    // Past a mebibyte, git sends its pack in chunks.
    let script =
        "set -e; cd; git config --global user.name test; git config --global user.email test@example.com
        git clone -q https://git.test/project.git first; head -c 1500000 /dev/urandom >first/data
        git -C first add data; git -C first commit -qm honest; git -C first push -q origin HEAD:main
        git clone -q https://git.test/project.git second; cmp first/data second/data
        GIT_TRACE_CURL=1 git -C second ls-remote 2>&1 | grep 'Send header: GET .* HTTP/1.1'
        cd second; cp /workspace/source/.env notes; git add notes; git commit -qm leak; ! git push -q";
    user.run(&["--profile", "git"], script)
        .success()
        .says("secret_egress");
    assert_eq!(
        user.git(&["-C", "../git/project.git", "log", "--format=%s", "main"]),
        "honest\n"
    );
}

#[test]
fn node_python_and_java_trust_the_gate_with_no_step_by_the_user() {
    let user = User::new();
    let (_site, rule) = Site::secure(&user, "api.test", |request| {
        Response::new(200, &request.path[1..])
    });
    let image = image_with("nodejs,default-jdk-headless");
    user.profile("api", &format!("image = '{image}'\n{rule}"));
    user.write(
        "Fetch.java",
        r#"class Fetch { public static void main(String[] arguments) throws Exception {
            java.net.URI.create("https://api.test/java").toURL().openStream().transferTo(System.out); } }"#,
    );
    let script = r#"set -e; java -XX:TieredStopAtLevel=1 -Xshare:auto Fetch.java >~/java & java=$!
        node -e 'fetch("https://api.test/node").then(response => response.text()).then(console.log)'
        python3 -c 'import urllib.request; print(urllib.request.urlopen("https://api.test/python").read().decode())'
        wait $java; cat ~/java"#;
    assert_eq!(
        user.run(&["--profile", "api"], script).success().stdout,
        "node\npython\njava"
    );
}
