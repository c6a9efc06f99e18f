//! What looks like a secret and is none, or is meant to be committed.

use data_encoding::BASE64URL_NOPAD;
use doberman_secrets::Tracking;

use super::{found, sealed};
use crate::synthetic::{ALPHANUMERIC, HEX, Random, shell};

#[test]
fn ciphertext_does_not_taint_but_a_plain_value_beside_it_does() {
    let mut random = Random(5);
    let [data, tag, value] = [44, 24, 24].map(|length| random.text(ALPHANUMERIC, length));
    let sops = format!("ENC[AES256_GCM,data:{data},iv:{data},tag:{tag},type:str]");
    let blob = random.text(ALPHANUMERIC, 400);
    for (path, content, separator) in [
        (
            "secrets.yaml",
            format!("password: {sops}\nsops:\n  mac: {sops}\n  kms:\n  - enc: {blob}\n"),
            ": ",
        ),
        (
            "prod.env",
            format!("DB_PASSWORD={sops}\nsops_kms__list_0__map_enc={blob}\n"),
            "=",
        ),
        (
            "db.yaml",
            format!("kind: SealedSecret\nspec:\n  encryptedData:\n    password: {blob}\n"),
            ": ",
        ),
    ] {
        for tracking in [Tracking::Tracked, Tracking::Untracked] {
            assert_eq!(found(path, &content, tracking), [""; 0], "{path}");
            let mixed = format!("{content}token{separator}{value}\n");
            assert_eq!(
                found(path, &mixed, tracking),
                [format!("token={value}")],
                "{path}"
            );
        }
    }
}

#[test]
fn samples_and_fixtures_are_harmless_only_when_they_are_published() {
    let [token, ..] = Random(6).kinds();
    let parts = [r#"{"alg":"HS256"}"#, r#"{"sub":"42"}"#, &token[4..36]];
    let jwt = parts
        .map(|part| BASE64URL_NOPAD.encode(part.as_bytes()))
        .join(".");
    let readme = format!("Try it:\n\n    decode('{jwt}')\n");
    let key = String::from_utf8(shell("openssl genpkey -algorithm ed25519", b"")).unwrap();
    for (path, content) in [
        ("README.md", &readme),
        ("docs/usage.rst", &readme),
        (
            "shop/tokens.py",
            &format!("def decode(token):\n    \"\"\"{readme}\"\"\"\n"),
        ),
        ("webtest/localhost.pem", &key),
        ("src/LoginTest.java", &key),
    ] {
        assert!(sealed(path, content, Tracking::Tracked).is_none(), "{path}");
        assert!(
            sealed(path, content, Tracking::Untracked).is_some(),
            "{path}"
        );
    }
    // An editable install copies the README here.
    assert!(sealed("shop.egg-info/PKG-INFO", &readme, Tracking::Untracked).is_none());
    for (path, content) in [
        ("README.md", &token),
        ("docs/server.pem", &key),
        ("latest/server.pem", &key),
        ("shop/tokens.py", &readme),
    ] {
        assert!(sealed(path, content, Tracking::Tracked).is_some(), "{path}");
    }
}

#[test]
fn in_a_committed_bundle_only_a_value_with_a_shape_counts() {
    let [token, plain, ..] = Random(8).kinds();
    let named = format!("const apiKey = '{plain}';\n");
    let bundle = named.clone() + &"run();\n".repeat(80_000);
    assert!(sealed(".yarn/plugins/plugin.cjs", &named, Tracking::Tracked).is_none());
    assert!(sealed("dist/index.js", &bundle, Tracking::Tracked).is_none());
    assert!(sealed("dist/index.js", &named, Tracking::Tracked).is_some());
    assert!(sealed("dist/index.js", &bundle, Tracking::Untracked).is_some());
    assert!(sealed("dist/index.js", &(bundle + &token), Tracking::Tracked).is_some());
}

#[test]
fn a_key_for_browsers_is_harmless_only_among_its_own_committed_settings() {
    let key = format!("AIzaSy{}", Random(7).text(ALPHANUMERIC, 33));
    let firebase = format!("init({{ apiKey: '{key}', authDomain: 'shop.example.com' }})");
    assert!(sealed("src/app.js", &firebase, Tracking::Tracked).is_none());
    assert!(sealed("src/app.js", &firebase, Tracking::Untracked).is_some());
    for other in [
        firebase.replace("apiKey", "modelKey"),
        firebase.replace("authDomain", "host"),
    ] {
        assert!(sealed("src/app.js", &other, Tracking::Tracked).is_some());
    }
}

#[test]
fn a_default_password_counts_only_in_a_private_file_and_a_made_up_one_in_any() {
    let made_up = format!("Harbor{}!", Random(10).text("246789", 4));
    for (path, tracking, counts_default) in [
        (".env", Tracking::Untracked, true),
        (".env", Tracking::Tracked, false),
        ("app.properties", Tracking::Tracked, false),
    ] {
        let counts =
            |value: &str| sealed(path, &format!("DB_PASSWORD={value}\n"), tracking).is_some();
        assert!(counts(&made_up), "{path}");
        for default in ["postgres", "P@ssw0rd", "Admin123!"] {
            assert_eq!(counts(default), counts_default, "{path} {default}");
        }
    }
}

#[test]
fn identifiers_patterns_and_ids_in_code_and_data_do_not_taint() {
    let digest = Random(11).text(HEX, 32);
    for (path, content) in [
        (
            "a.java",
            r#"newSecretKey("PBKDF2WithHmacSHA1"); ACCESS_KEY = "AWSAccessKeyId";"#.to_owned(),
        ),
        (
            "a.py",
            r#"TOKEN = "[A-Za-z0-9_]+\s*"; names = ["access_token", "x5t#S256"]"#.to_owned(),
        ),
        (
            "a.js",
            "function a(e){var t;token=Xe7(e,q9Z),password=e.aB3;return{key:aZ9xQ2}}".to_owned(),
        ),
        (
            "Cargo.toml",
            r#"Win32_Security_Credentials = ["Win32_Security"]"#.to_owned(),
        ),
        (
            "a.json",
            format!(r#"{{"key":"{digest}","cacheKey":"{digest}","nextToken":"{digest}"}}"#),
        ),
        (
            "a.json",
            format!(r#"{{"AccessKey":"{digest}.json","result_key":"DBInstanceAutomatedBackups"}}"#),
        ),
        (
            "secrets.yaml",
            "{{ $password := (and .Values.a .Values.b) }}\n".to_owned(),
        ),
    ] {
        assert_eq!(
            found(path, &content, Tracking::Untracked),
            [""; 0],
            "{content}"
        );
    }
}
