//! Settings files as users write them, and registries that the tests serve on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};

use data_encoding::BASE64;
use tempfile::TempDir;
use url::Url;

use super::source::Form;
use super::*;

fn host(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    let at = |text: &str| text.replace("ROOT", root.path().to_str().unwrap());
    for (name, text) in files.iter().chain(&[("repo/file", "")]) {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, at(text)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let variables = variables.iter().chain(&[("HOME", "ROOT/home")]);
    let host = Host {
        store: Store::open(&root.path().join("store"), doberman_host::Notices::to(drop)).unwrap(),
        variables: variables
            .map(|(name, value)| ((*name).to_owned(), at(value)))
            .collect(),
        etc: root.path().join("etc"),
        untrusted: doberman_host::Untrusted::around(&root.path().join("repo")).unwrap(),
    };
    (root, host)
}

/// Each source as `label url`, with its login's parts.
fn described(sources: &[Source]) -> Vec<String> {
    let login = |source: &Source| {
        let login = source.login.as_ref()?;
        let secret = login.secret.expose_secret();
        Some(
            login
                .form
                .pair(secret)
                .map_or(format!("<{secret}>"), |(user, password)| {
                    format!("<{user}:{password}>")
                }),
        )
    };
    let line = |source: &Source| {
        format!(
            "{} {} {}",
            source.label,
            source.url,
            login(source).unwrap_or_default()
        )
    };
    sources
        .iter()
        .map(|source| line(source).trim().to_owned())
        .collect()
}

/// Serves `answer(path)` as the response after the status line's version, and records request heads.
fn serve(answer: impl Fn(&str) -> String + Send + 'static) -> (u16, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, heads) = (
        listener.local_addr().unwrap().port(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let recorded = heads.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n");
            let response = answer(head.split(' ').nth(1).unwrap());
            recorded.lock().unwrap().push(head);
            let _ = write!(stream, "HTTP/1.0 {response}");
        }
    });
    (port, heads)
}

#[test]
fn npm_settings_are_layered_with_scopes_and_each_kind_of_login() {
    let user = format!(
        "\u{feff}; note\r\nregistry = \"https://a.test/npm\"\r\n//a.test/:_authToken=${{SET}}\r\n\
         @b:registry=https://b.test/\n//b.test/:_auth={}\n@c:registry=https://c.test/\n//c.test/other/:_authToken=no\n",
        BASE64.encode(b"me:word")
    );
    let (_root, mut host) = host(
        &[
            ("etc/npmrc", "registry=https://old.test"),
            ("home/.npmrc", &user),
        ],
        &[("SET", "one")],
    );
    let expected = [
        "https://a.test/npm/ <one>",
        "@b https://b.test/ <me:word>",
        "@c https://c.test/",
    ];
    assert_eq!(described(&npm::sources(&host).unwrap()), expected);

    host.variables
        .insert("npm_config_registry".into(), "https://set.test".into());
    assert_eq!(
        described(&npm::sources(&host).unwrap())[0],
        "https://set.test/"
    );
    host.variables.insert("npm_command".into(), "run".into());
    assert_eq!(described(&npm::sources(&host).unwrap()), expected);
}

#[test]
fn pip_settings_give_every_index_with_logins_from_the_url_or_netrc() {
    let user = "[install]\nIndex_Url: https://me:p%40ss@a.test/simple\n[global]\nindex-url = https://old.test\n\
                extra-index-url =\n  https://b.test/simple\n  /srv/wheels\n  https://lone@c.test\n";
    let netrc =
        "machine other.test login x password y\nmachine b.test\n login you\n password word\n";
    let (_root, host) = host(
        &[("home/.config/pip/pip.conf", user), ("home/.netrc", netrc)],
        &[],
    );
    let sources = pip::sources(&host).unwrap();
    let expected = [
        "https://a.test/simple/ <me:p@ss>",
        "extra https://b.test/simple/ <you:word>",
        "extra https://c.test/ <lone:>",
    ];
    assert_eq!(described(&sources), expected);
    assert!(matches!(
        sources[2].login.as_ref().unwrap().form,
        Form::User { .. }
    ));
}

#[test]
fn cargo_settings_follow_a_replacement_and_leave_the_publishing_token_alone() {
    let config = "[source.crates-io]\nreplace-with = 'work'\n[registries.work]\nindex = 'sparse+https://a.test/i/'\n\
                  [registries.old]\nindex = 'https://b.test/index.git'\n";
    let credentials = "[registry]\ntoken = 'publish'\n[registries.work]\ntoken = 'read'\n";
    let (_root, host) = host(
        &[
            ("home/.cargo/config.toml", config),
            ("home/.cargo/credentials.toml", credentials),
        ],
        &[],
    );
    let expected = [
        "work https://a.test/i/ <read>",
        "doberman-mirror https://a.test/i/ <read>",
    ];
    assert_eq!(described(&cargo::sources(&host).unwrap()), expected);
}

#[test]
fn apt_sources_come_in_both_styles() {
    let stanzas = "Types: deb\nuris: mirror+file://ROOT/etc/mirrors\nSuites: two more\n\nEnabled: no\nURIs: http://off.test\n";
    let files = [
        (
            "etc/apt/sources.list",
            "# deb http://off.test x\ndeb [a=b c=d] http://a.test/debian one main\ndeb cdrom:x y\n",
        ),
        ("etc/apt/sources.list.d/a.sources", stanzas),
        ("etc/apt/sources.list.d/b.list.bak", "deb http://off.test x"),
        ("etc/mirrors", "https://b.test/debian\tpriority:1\n"),
        (
            "etc/apt/auth.conf.d/b.conf",
            "machine https://b.test/debian login me password word",
        ),
    ];
    let (_root, host) = host(&files, &[]);
    assert_eq!(
        described(&apt::sources(&host)),
        [
            "one http://a.test/debian/",
            "two https://b.test/debian/ <me:word>"
        ]
    );
}

#[test]
fn a_broken_setting_is_an_error_that_does_not_quote_it() {
    let (_root, host) = host(
        &[("home/.cargo/credentials.toml", "token = 'hidden")],
        &[("PIP_INDEX_URL", "https://me:hidden@")],
    );
    for client in [Registry::Pip, Registry::Cargo] {
        let error = Registries::learn_on(&host, &[client])
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains(name(client)) && !error.contains("hidden"),
            "{error}"
        );
    }
}

#[test]
fn no_setting_or_program_comes_from_the_workspace() {
    let npm = "#!/bin/sh\necho https://planted.test";
    let files = [
        ("repo/.npmrc", "registry=https://planted.test"),
        ("repo/bin/npm", npm),
        ("elsewhere/npm", npm),
    ];
    let (root, host) = host(
        &files,
        &[
            ("NPM_CONFIG_USERCONFIG", "ROOT/repo/.npmrc"),
            ("PATH", "ROOT/repo/bin:ROOT/repo/link:."),
        ],
    );
    symlink("../elsewhere", root.path().join("repo/link")).unwrap();
    assert!(
        Registries::learn_on(&host, &[Registry::Npm])
            .unwrap()
            .rules
            .is_empty()
    );
}

#[test]
fn a_clients_default_is_asked_for_once() {
    let (root, host) = host(&[("runs", "")], &[("PATH", "ROOT")]);
    symlink("/bin/sh", root.path().join("client")).unwrap();
    let script = format!(
        "echo >> {}/runs; printf https://default.test",
        root.path().display()
    );
    for _ in 0..2 {
        let default = host.default_of("client", |mut client| {
            String::from_utf8(client.args(["-c", &script]).output().ok()?.stdout).ok()
        });
        assert_eq!(default.unwrap(), "https://default.test");
    }
    assert_eq!(fs::read_to_string(root.path().join("runs")).unwrap(), "\n");
}

#[test]
fn download_hosts_are_learnt_once_and_never_see_the_login() {
    let (files, file_heads) = serve(|_| "200 OK\r\n\r\n".into());
    let (index, index_heads) = serve(move |path| match path.strip_prefix("/simple/") {
        Some(project) => {
            format!("200 OK\r\n\r\n<a href=\"../../get/{project}x.whl#sha256=0\">x</a>")
        }
        None => format!("302 Found\r\nlocation: http://127.0.0.1:{files}/bucket{path}\r\n\r\n"),
    });
    let password = format!("word{index}");
    let (_root, host) = host(
        &[],
        &[(
            "PIP_INDEX_URL",
            &format!("http://me:{password}@127.0.0.1:{index}/simple"),
        )],
    );
    let learnt = Registries::learn_on(&host, &[Registry::Pip]).unwrap();

    let [own, download] = &learnt.rules[..] else {
        panic!("{:?}", learnt.rules)
    };
    assert_eq!(
        (
            own.address.unwrap().port(),
            download.address.unwrap().port()
        ),
        (index, files)
    );
    assert!(own.allows_method("GET") && !own.allows_method("PUT"));
    assert!(download.allows_path("/bucket/any/y.whl") && !download.allows_path("/other/y.whl"));
    assert!(
        index_heads
            .lock()
            .unwrap()
            .iter()
            .all(|head| head.contains("authorization: Basic"))
    );
    assert!(
        file_heads
            .lock()
            .unwrap()
            .iter()
            .all(|head| !head.contains("authorization"))
    );

    let [login] = &learnt.logins[..] else {
        panic!("one login")
    };
    assert_eq!(login.secret.expose(), password.as_bytes());
    let guest = learnt.guest_settings(&[(login.secret.name().to_owned(), "stand-in".into())]);
    assert_eq!(
        guest.env[0].1,
        format!("http://me:stand-in@host.doberman.internal:{index}/simple/")
    );

    let asked = index_heads.lock().unwrap().len();
    assert_eq!(
        Registries::learn_on(&host, &[Registry::Pip]).unwrap().rules,
        learnt.rules
    );
    assert_eq!(index_heads.lock().unwrap().len(), asked);
}

#[test]
fn a_registry_leads_to_no_address_more_private_than_its_own() {
    let (registry, url) = (
        Url::parse("https://a.test").unwrap(),
        Url::parse("https://b.test").unwrap(),
    );
    let may = |is_private, address: &str| {
        probe::may_lead_to(
            &registry,
            is_private,
            &url,
            &[(address.parse::<std::net::IpAddr>().unwrap(), 443).into()],
        )
    };
    assert!(may(false, "1.1.1.1") && may(true, "10.0.0.1"));
    assert!(!may(false, "10.0.0.1"));
    for address in [
        "127.0.0.1",
        "0.0.0.0",
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "fd00:ec2::254",
    ] {
        assert!(!may(true, address), "{address}");
    }
}
