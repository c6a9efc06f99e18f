//! Which files are secret, and which values in them.

use std::fmt::Write;
use std::path::Path;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use doberman_secrets::{Finding, Index, Scanner, Secret, SecretFile, Tracking};

use crate::matching::is_match;
use crate::synthetic::{ALPHANUMERIC, HEX, Random, shell};

fn scan(path: &str, content: impl AsRef<[u8]>) -> Finding {
    Scanner::default().scan(Path::new(path), content.as_ref(), Tracking::Untracked)
}

fn sealed(finding: Finding) -> SecretFile {
    let Finding::Secret(file) = finding else {
        panic!("not sealed: {finding:?}")
    };
    file
}

fn values(finding: Finding) -> Vec<String> {
    let secrets = match finding {
        Finding::Clean => Vec::new(),
        Finding::Secret(file) => file.secrets,
        Finding::ToolConfig(config) => config.secrets,
    };
    secrets
        .iter()
        .map(|secret| String::from_utf8_lossy(secret.expose()).into_owned())
        .collect()
}

#[test]
fn every_way_to_write_an_env_file_gives_the_same_value() {
    let forms = [
        "K=@",
        "K=\"@\"",
        "K='@'",
        "export K=@",
        "K = @",
        "K: @",
        "K=@ # note",
        "K=\"@\" # note",
        "A=1\r\nK=@\r\n",
        "\u{feff}K=@",
        "A=1\rK=@\r",
        "\tK=@  \n",
        "# K=@",
        "A=\"open\nK=@\nB=\"b\"",
    ];
    for value in Random(1).kinds() {
        for form in forms {
            let file = form.replace('K', "DB_PASSWORD").replace('@', &value);
            assert_eq!(values(scan(".env", &file)), [value.as_str()], "{form:?}");
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                let wide: Vec<u8> = file.encode_utf16().flat_map(unit).collect();
                assert_eq!(
                    values(scan("app/.ENV.local", wide)),
                    [value.as_str()],
                    "{form:?}"
                );
            }
        }
        assert_eq!(
            values(scan(".env", format!("SECRET=\"{value}\r\nmore\"\n")))[0]
                .lines()
                .next(),
            Some(&*value)
        );
    }
}

#[test]
fn only_the_secrets_of_an_env_file_are_matched_and_masked() {
    let password = Random(2).text(ALPHANUMERIC, 16);
    let public = "PORT=3000\nNODE_ENV=production\nAUTH_URL=https://login.example.test/oauth\n";
    let file = sealed(scan(
        ".env",
        format!("{public}DATABASE_URL=postgres://app:{password}@db/app\n"),
    ));
    assert_eq!(
        file.masked,
        format!("{public}DATABASE_URL=postgres://app:xxxxxxxxxxxxxxxx@db/app\n").as_bytes()
    );
    assert_eq!(
        (file.secrets[0].name(), file.secrets[0].source()),
        ("DATABASE_URL", Some(Path::new(".env")))
    );
    let index = Index::new(file.secrets);
    assert!(is_match(&index.find(password.as_bytes())));
    assert!(index.find(&file.masked).is_ok());
    assert!(matches!(scan(".env", public), Finding::Clean));
    assert!(!sealed(scan(".env", "DB_PASSWORD=postgres")).secrets[0].is_matchable());
    assert!(Secret::detect("PORT", b"3000").is_empty());
    assert_eq!(
        Secret::detect("DB", format!("mysql://a:{password}@db").as_bytes())[0].expose(),
        password.as_bytes()
    );
}

#[test]
fn five_hundred_secrets_in_one_file_are_all_found() {
    let (mut random, mut file) = (Random(3), String::new());
    (0..500).for_each(|number| {
        writeln!(file, "API_KEY_{number}={}", random.text(ALPHANUMERIC, 32)).unwrap()
    });
    assert_eq!(values(scan(".env", file)).len(), 500);
}

#[test]
fn credential_files_and_configuration_give_up_their_values() {
    let [token, value, ..] = Random(4).kinds();
    let basic = BASE64.encode(format!("someone:{value}").as_bytes());
    for (path, form) in [
        (".npmrc", "//registry.test/:_authToken=@\n"),
        (".netrc", "machine a.test\n  login me\n  password @\n"),
        (".pgpass", "db:5432:app:me:@\n"),
        (".pypirc", "[index]\nusername = me\npassword = @\n"),
        (".aws/credentials", "[default]\naws_secret_access_key = @\n"),
        (
            ".kube/config",
            "users:\n- name: me\n  user:\n    token: @\n",
        ),
        (
            ".docker/config.json",
            r#"{"auths":{"r.test":{"auth":"BASIC"}}}"#,
        ),
        ("prod.tfvars", "region = \"north\"\ndb_password = \"@\"\n"),
        ("config/app.yaml", "db:\n  password: |\n    @\n  port: 1\n"),
        ("compose.yml", "environment:\n  - \"DB_PASSWORD=@\"\n"),
        ("settings.json", r#"{"a":1,"clientSecret":"@"}"#),
        ("app.toml", "[api]\napi_key = '@'\n"),
        ("config/master.key", "@\n"),
        (".env", "STRIPE=@\n"),
    ] {
        assert_eq!(
            values(scan(
                path,
                form.replace('@', &value).replace("BASIC", &basic)
            )),
            [value.as_str()],
            "{path}"
        );
    }
    assert_eq!(
        values(scan("src/main.py", format!("client = Client(\"{token}\")"))),
        [token]
    );
}

#[test]
fn keys_are_matched_but_their_public_halves_and_other_keys_are_not() {
    let openssl = "openssl pkey -in f -pubout; openssl req -x509 -key f -subj /CN=t";
    let ssh = "chmod 600 f; ssh-keygen -yf f";
    for (generate, publish) in [
        ("openssl genrsa 2048", openssl),
        ("openssl genrsa -traditional 1024", openssl),
        ("openssl genpkey -algorithm ed25519", openssl),
        ("openssl ecparam -name prime256v1 -genkey -noout", openssl),
        ("ssh-keygen -qt ed25519 -N '' -f k; cat k", ssh),
        ("ssh-keygen -qt ecdsa -N '' -f k; cat k", ssh),
        ("ssh-keygen -qt rsa -b 1024 -N '' -f k; cat k", ssh),
    ] {
        let key = shell(generate, b"");
        let account =
            serde_json::json!({ "private_key": String::from_utf8_lossy(&key) }).to_string();
        let kubeconfig = format!("client-key-data: {}\n", BASE64.encode(&key));
        let public = shell(publish, &key);
        assert!(matches!(scan("key.pem", &public), Finding::Clean));
        let other = shell(generate, b"");
        for (path, content) in [
            ("id", &key[..]),
            ("account.json", account.as_bytes()),
            ("kubeconfig", kubeconfig.as_bytes()),
        ] {
            let file = sealed(scan(path, content));
            let index = Index::new(file.secrets);
            assert!(
                is_match(&index.find(&key)) && is_match(&index.find(content)),
                "{generate} {path}"
            );
            for harmless in [&public, &other, &file.masked] {
                assert!(index.find(harmless).is_ok(), "{generate} {path}");
            }
        }
    }
    let der = shell("openssl genpkey -algorithm ed25519 -outform DER", b"");
    assert!(is_match(
        &Index::new(sealed(scan("key.der", &der)).secrets).find(&der)
    ));
}

#[test]
fn only_the_signature_of_a_jwt_is_secret() {
    let mut random = Random(5);
    let start = [r#"{"alg":"HS256"}"#, r#"{"sub":"service"}"#]
        .map(|part| BASE64URL_NOPAD.encode(part.as_bytes()))
        .join(".");
    let [ours, theirs] = [(); 2].map(|()| format!("{start}.{}", random.text(ALPHANUMERIC, 43)));
    let index = Index::new(sealed(scan("notes.txt", &ours)).secrets);
    assert!(is_match(&index.find(ours.as_bytes())));
    assert!(index.find(theirs.as_bytes()).is_ok());
}

#[test]
fn git_config_enters_without_its_credentials_and_git_still_reads_it() {
    let [token, password, ..] = Random(6).kinds();
    let basic = BASE64.encode(format!("x-access-token:{password}").as_bytes());
    let config = format!(
        "[remote \"a\"]\n\turl = https://me:{token}@git.test/r\n[remote \"b\"]\n\turl = ssh://git@git.test/r\n\
         [http \"https://git.test/\"]\n\textraheader = AUTHORIZATION: basic {basic}\n"
    );
    for path in [".git/config", ".git/modules/library/config"] {
        let Finding::ToolConfig(found) = scan(path, &config) else {
            panic!("{path}")
        };
        let listed = shell("git config -f f --list", &found.cleaned);
        assert_eq!(
            listed,
            b"remote.a.url=https://git.test/r\nremote.b.url=ssh://git@git.test/r\n"
        );
        assert_eq!(
            values(Finding::ToolConfig(found)),
            [token.as_str(), &password]
        );
    }
    assert!(matches!(
        scan(".npmrc", "//r.test/:_authToken=${NPM_TOKEN}\n"),
        Finding::Clean
    ));
}

#[test]
fn placeholders_hashes_and_ids_do_not_taint() {
    let mut random = Random(7);
    let (commit, hash) = (random.text(HEX, 40), random.text(ALPHANUMERIC, 86));
    let uuid = [8, 4, 4, 4, 12]
        .map(|length| random.text(HEX, length))
        .join("-");
    for (path, content) in [
        (
            ".env.example",
            format!(
                "API_KEY=your-api-key-here\nPASSWORD=postgres\nT=ghp_{}\nU=db://user:password@db",
                "x".repeat(36)
            ),
        ),
        (
            ".env",
            format!("TOKEN=\nSECRET=changeme\nKEY=<key>\nPASSWORD=${{OTHER}}\nBUILD={commit}\nTENANT={uuid}"),
        ),
        ("package-lock.json", format!(r#"{{"integrity":"sha512-{hash}==","auth-token":"^5.0.2-rc.1"}}"#)),
        ("checksums.json", format!(r#"{{"src/token.rs":"{commit}","certs/api.key":"{commit}"}}"#)),
        ("ci.yml", "token: ${{ secrets.TOKEN }}\nkey: cache-v2-Linux\npassword: Password".to_owned()),
        (
            "main.rs",
            "let hf_averyveryverylongidentifierthatgoesonandon = \"-----BEGIN RSA PRIVATE KEY-----\";"
                .to_owned(),
        ),
    ] {
        assert_eq!(values(scan(path, content)), [""; 0], "{path}");
    }
}

#[test]
fn a_generated_value_that_spells_a_placeholders_word_by_chance_is_a_secret() {
    let mut random = Random(11);
    for word in ["youR", "todo", "FAKE", "xXxX"] {
        let [before, after] = [6, 5].map(|length| random.text(ALPHANUMERIC, length));
        for value in [
            format!("q7Z{before}{word}{after}"),
            format!("q7Z{before}!{word}&{after}"),
        ] {
            assert_eq!(values(scan(".env", format!("PASSWORD={value}"))), [value]);
        }
        let on_purpose = format!("PASSWORD={word}-q7Z{after}");
        assert_eq!(values(scan(".env", on_purpose)), [""; 0], "{word}");
    }
}

#[test]
fn only_committed_fixtures_are_exempt() {
    let [token, ..] = Random(8).kinds();
    let judge = |path, tracking| {
        values(Scanner::default().scan(Path::new(path), token.as_bytes(), tracking)).len()
    };
    assert_eq!(judge("tests/data/reply.txt", Tracking::Tracked), 0);
    assert_eq!(judge("tests/data/reply.txt", Tracking::Untracked), 1);
    let source = format!("const A: &str = \"{token}\";\n#[cfg(test)]\nmod tests {{\n// {token}2\n");
    assert_eq!(
        values(Scanner::default().scan(Path::new("a.rs"), source.as_bytes(), Tracking::Tracked)),
        [token.as_str()]
    );
    assert_eq!(judge("src/latest.txt", Tracking::Tracked), 1);
}

#[test]
fn the_profile_overrides_the_rules() {
    let [token, value, ..] = Random(9).kinds();
    let scanner = Scanner::new(&["private/", "*.plan"], &["docs/**", "*.plan"]).unwrap();
    let judge =
        |path, content: &str| scanner.scan(Path::new(path), content.as_bytes(), Tracking::Tracked);
    assert!(matches!(judge("docs/a/b.md", &token), Finding::Clean));
    assert_eq!(values(judge("a/private/x", &value)), [value.as_str()]);
    assert_eq!(sealed(judge("a/b.plan", "we buy\non Monday\n")).masked, b"");
    assert!(Scanner::new(&["a["], &[""; 0]).is_err());
}

#[test]
fn big_text_is_searched_to_its_end_and_binary_files_are_not() {
    let [token, ..] = Random(10).kinds();
    let read = |content: String| {
        Scanner::default().scan_reader(
            Path::new("big.log"),
            content.as_bytes(),
            Tracking::Untracked,
        )
    };
    for length in [Scanner::WHOLE_FILE_LIMIT + 32 * 1024 - 36, 9 << 20] {
        assert_eq!(
            values(read(" ".repeat(length) + &token + "\n").unwrap()),
            [token.as_str()]
        );
    }
    assert!(matches!(
        read("\0\x01".repeat(50) + &token).unwrap(),
        Finding::Clean
    ));
    assert_eq!(
        sealed(scan("store.p12", b"\0\x01\x02\x03")).reason,
        "key store"
    );
}
