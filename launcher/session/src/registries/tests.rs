//! Settings files as users write them, and registries that the tests serve on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};

use data_encoding::BASE64;
use doberman_images::Store;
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
        image: Arc::default(),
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
        let error = Registries::learn(&[client], &host)
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains(client.name()) && !error.contains("hidden"),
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
        Registries::learn(&[Registry::Npm], &host)
            .unwrap()
            .rules()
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
    let learnt = Registries::learn(&[Registry::Pip], &host).unwrap();

    let [own, download] = &learnt.rules()[..] else {
        panic!("{:?}", learnt.rules())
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

    let [login] = &learnt.logins().collect::<Vec<_>>()[..] else {
        panic!("one login")
    };
    assert_eq!(login.secret.expose(), password.as_bytes());
    let guest = learnt.guest_settings(&[(login.secret.name().to_owned(), "stand-in".into())]);
    assert_eq!(
        guest.env[0].1,
        format!("http://me:stand-in@host.doberman.internal:{index}/simple")
    );

    let asked = index_heads.lock().unwrap().len();
    assert_eq!(
        Registries::learn(&[Registry::Pip], &host).unwrap().rules(),
        learnt.rules()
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

fn with_image(mut host: Host, answers: &[(Registry, &str)]) -> Host {
    let mut image = ImageClients::default();
    for (kind, answer) in answers {
        image.add(*kind, answer);
    }
    host.image = Arc::new(image);
    host
}

#[test]
fn the_images_clients_count_only_where_the_host_has_no_setting() {
    let answers = [
        (
            Registry::Npm,
            "registry https://usual.test/\nyarn https://yarn.test\n",
        ),
        (
            Registry::Pip,
            "index https://usual.test/simple\nindex not a URL\n",
        ),
        (Registry::Cargo, "index https://usual.test/index/\n"),
        (
            Registry::Apt,
            "stable http://usual.test/debian/\nlocal file:/srv\n",
        ),
    ];
    let all = |host: &Host| {
        let lists = [npm::sources(host), pip::sources(host), cargo::sources(host)];
        let sources = lists.into_iter().flat_map(Result::unwrap);
        described(&sources.chain(apt::sources(host)).collect::<Vec<_>>())
    };
    let (_root, bare) = host(&[], &[]);
    let expected = [
        "https://usual.test/",
        "yarn https://yarn.test/",
        "https://usual.test/simple/",
        "https://usual.test/index/",
        "stable http://usual.test/debian/",
    ];
    assert_eq!(all(&with_image(bare, &answers)), expected);

    let files = [
        ("home/.npmrc", "registry=https://a.test"),
        (
            "home/.config/uv/uv.toml",
            "[[index]]\nurl = 'https://b.test'\ndefault = true",
        ),
        (
            "home/.cargo/config.toml",
            "source.crates-io.replace-with = 'c'\nsource.c.registry = 'sparse+https://c.test'",
        ),
    ];
    let (_root, mirrored) = host(&files, &[]);
    let expected = [
        "https://a.test/",
        "https://b.test/",
        "doberman-mirror https://c.test/",
        "stable http://usual.test/debian/",
    ];
    assert_eq!(all(&with_image(mirrored, &answers)), expected);
}

#[test]
fn an_image_cannot_open_the_hosts_loopback() {
    let (port, heads) = serve(|_| "200 OK\r\n\r\n".into());
    let answer = format!("index http://127.0.0.1:{port}/\nindex http://localhost:{port}/");
    let (_root, host) = host(&[], &[]);
    let host = with_image(host, &[(Registry::Pip, &answer)]);
    assert!(
        Registries::learn(&[Registry::Pip], &host)
            .unwrap()
            .rules()
            .is_empty()
    );
    assert!(heads.lock().unwrap().is_empty());
}

#[test]
fn only_a_registry_that_the_host_names_gets_a_login() {
    let logins = "machine a.test login me password word";
    let files = [
        ("home/.netrc", logins),
        ("etc/apt/auth.conf", logins),
        ("etc/apt/sources.list", "deb https://a.test/own one main"),
        ("home/.bundle/config", "BUNDLE_A__TEST: \"me:word\""),
    ];
    let answers = [
        (Registry::Go, "language go\nGOPROXY https://a.test"),
        (Registry::Pip, "index https://you:other@a.test"),
        (Registry::Apt, "one https://a.test/own\none http://a.test"),
        (Registry::Bundler, "language ruby\nsource http://a.test"),
    ];
    let (_root, host) = host(&files, &[]);
    let host = with_image(host, &answers);
    let sources = |kind| described(&Client::sources(&host, kind).unwrap());
    assert_eq!(sources(Registry::Go), ["https://a.test/"]);
    assert_eq!(sources(Registry::Pip), ["https://a.test/"]);
    assert_eq!(
        sources(Registry::Apt),
        ["one https://a.test/own/ <me:word>", "one http://a.test/"]
    );
    assert_eq!(
        sources(Registry::Bundler),
        ["http://a.test/", "BUNDLE_A__TEST https://a.test/ <me:word>"]
    );
}

#[test]
fn a_registry_is_opened_only_for_a_language_that_the_image_has_and_only_to_whom_it_is_granted() {
    let (port, _) = serve(|_| "404 Not Found\r\n\r\n".into());
    let proxy = format!("http://me:word@127.0.0.1:{port}");
    let (_root, host) = host(&[], &[("GOPROXY", &proxy)]);
    assert!(
        Registries::learn(&[Registry::Go], &host)
            .unwrap()
            .rules()
            .is_empty()
    );

    let host = with_image(host, &[(Registry::Go, "language go")]);
    let open = Registries::learn(&[Registry::Go], &host).unwrap();
    assert_eq!((open.rules().len(), open.logins().count()), (1, 1));
    let closed = open.opening(&[]);
    assert_eq!((closed.rules().len(), closed.logins().count()), (0, 0));
    let proxy = format!("http://host.doberman.internal:{port}");
    assert_eq!(
        closed.guest_settings(&[]).env,
        [("GOPROXY".to_owned(), proxy)]
    );
}

#[test]
fn go_settings_give_each_proxy_and_the_checksum_database() {
    let answer = [(
        Registry::Go,
        "GOPROXY https://usual.test,direct\nGOSUMDB sums.test",
    )];
    let sources = |files: &[(&str, &str)]| {
        let (_root, host) = host(files, &[]);
        described(&go::sources(&with_image(host, &answer)).unwrap())
    };
    assert_eq!(
        sources(&[]),
        ["https://usual.test/", "checksums https://sums.test/"]
    );
    let settings =
        "GOPROXY=https://a.test/go|b.test,off\r\nGOSUMDB=own.test+0123+a/key https://c.test\r\n";
    let netrc = "machine b.test login me password word";
    assert_eq!(
        sources(&[("home/.config/go/env", settings), ("home/.netrc", netrc)]),
        [
            "https://a.test/go/",
            "https://b.test/ <me:word>",
            "checksums https://c.test/"
        ]
    );
    assert_eq!(sources(&[("home/.config/go/env", "GOPROXY=off")]), [""; 0]);
}

#[test]
fn maven_settings_give_mirrors_and_active_repositories_and_gradle_takes_the_central_mirror() {
    let settings = "\u{feff}<?xml version='1.0'?>\r\n<settings xmlns='urn:settings'><!-- <mirror/> -->
        <mirrors><mirror><id>work</id><mirrorOf>*,!other</mirrorOf><url> https://a.test/m </url></mirror></mirrors>
        <servers><server><id>work</id><username>me</username><password>${env.WORD}&amp;</password></server></servers>
        <profiles>
        <profile><id>on</id><repositories><repository><id>other</id><url>https://b.test</url></repository></repositories></profile>
        <profile><id>off</id><repositories><repository><id>x</id><url>https://c.test</url></repository></repositories></profile>
        </profiles><activeProfiles><activeProfile>on</activeProfile></activeProfiles></settings>";
    let answers = [
        (Registry::Maven, "central https://usual.test"),
        (
            Registry::Gradle,
            "central https://usual.test\nplugins https://plugins.test",
        ),
    ];
    let both = |settings| {
        let (_root, host) = host(&[("home/.m2/settings.xml", settings)], &[("WORD", "word")]);
        let host = with_image(host, &answers);
        [maven::sources(&host), gradle::sources(&host)].map(|it| it.map(|it| described(&it)))
    };
    let mirror = "mirror *,!other https://a.test/m/ <me:word&>";
    let [maven, gradle] = both(settings).map(Result::unwrap);
    assert_eq!(maven, [mirror, "repository other https://b.test/"]);
    assert_eq!(gradle, [mirror, "plugins https://plugins.test/"]);
    let [maven, gradle] = both("").map(Result::unwrap);
    assert_eq!(maven, ["https://usual.test/"]);
    assert_eq!(
        gradle,
        ["https://usual.test/", "plugins https://plugins.test/"]
    );
    let [broken, _] = both("<settings><password>hidden</settings>");
    assert!(!broken.unwrap_err().contains("hidden"));
}

#[test]
fn bundler_settings_give_a_mirror_in_place_of_the_default_and_each_source_with_a_login() {
    let answer = [(
        Registry::Bundler,
        "source https://usual.test/\nindex https://index.usual.test/",
    )];
    let sources = |config| {
        let (_root, host) = host(&[("home/.bundle/config", config)], &[]);
        described(&bundler::sources(&with_image(host, &answer)).unwrap())
    };
    assert_eq!(
        sources(""),
        ["https://usual.test/", "https://index.usual.test/"]
    );
    let config = "---\nBUNDLE_MIRROR__HTTPS://USUAL__TEST/: \"https://a.test\"\nBUNDLE_MIRROR__ALL__FALLBACK_TIMEOUT: \"3\"\n\
        BUNDLE_OUR___GEMS__TEST: \"me:word\"\nBUNDLE_BUILD__PG: \"--with-pg\"\nBUNDLE_GEM__TEST: \"rspec\"\nBUNDLE_JOBS: \"4\"\n";
    let expected = [
        "BUNDLE_MIRROR__HTTPS://USUAL__TEST/ https://a.test/",
        "BUNDLE_OUR___GEMS__TEST https://our-gems.test/ <me:word>",
    ];
    assert_eq!(sources(config), expected);
}

#[test]
fn corepack_checks_signatures_unless_the_registry_has_none() {
    for (dist, is_checked) in [(r#"{"signatures": []}"#, true), ("{}", false)] {
        let document = format!(
            r#"{{"dist-tags": {{"latest": "1"}}, "versions": {{"1": {{"dist": {dist}}}}}}}"#
        );
        let (port, _) = serve(move |_| format!("200 OK\r\n\r\n{document}"));
        let (_root, host) = host(
            &[],
            &[("NPM_CONFIG_REGISTRY", &format!("http://127.0.0.1:{port}"))],
        );
        let learnt = Registries::learn(&[Registry::Npm], &host).unwrap();
        let mut variables = learnt.guest_settings(&[]).env.into_iter();
        assert_eq!(
            variables.all(|(name, _)| name != "COREPACK_INTEGRITY_KEYS"),
            is_checked
        );
    }
}

#[test]
fn an_npm_login_covers_its_whole_host_unless_a_registry_there_has_its_own() {
    let (port, _) = serve(|_| "404 Not Found\r\n\r\n".into());
    let logins = |settings: &str| {
        let settings = settings.replace("HOST", &format!("//127.0.0.1:{port}"));
        let (_root, host) = host(&[("home/.npmrc", &settings)], &[]);
        let learnt = Registries::learn(&[Registry::Npm], &host).unwrap();
        let placeholder = |login: CredentialValue| (login.secret.name().to_owned(), "x".to_owned());
        let placeholders: Vec<_> = learnt.logins().map(placeholder).collect();
        let npmrc = learnt.guest_settings(&placeholders).files.remove(0).content;
        let place = format!("//host.doberman.internal:{port}");
        let npmrc = String::from_utf8(npmrc).unwrap();
        let lines = npmrc.lines().filter_map(|line| line.strip_prefix(&place));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let scoped = "@a:registry=http:HOST/a/\nHOST/a/:_authToken=one\n";
    assert_eq!(logins(scoped), ["/:_authToken=x", "/a/:_authToken=x"]);

    let own = format!("/:_auth={}", BASE64.encode(b"me:x"));
    for key in ["registry", "@b:registry"] {
        let both = format!("{scoped}{key}=http://me:word@127.0.0.1:{port}/");
        assert_eq!(logins(&both), [own.as_str(), "/a/:_authToken=x"]);
    }
}
