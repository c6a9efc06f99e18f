use std::path::Path;

use doberman_profiles::Profile;
use miette::Diagnostic;

/// The underlined text, and the message with its hint.
fn complaint(text: &str) -> (&str, String) {
    let Err(error) = Profile::parse(text, Path::new("/profiles")) else {
        panic!("accepted:\n{text}")
    };
    let label = error
        .labels()
        .and_then(|mut labels| labels.next())
        .expect("a place");
    (
        &text[label.offset()..][..label.len()],
        format!("{error} / {}", error.help().expect("a hint")),
    )
}

#[test]
fn a_mistake_is_underlined_and_comes_with_a_way_out() {
    let rule = |rest: &str| format!("[[allow]]\nhost = 'a.example'\n{rest}");
    let credential = |rest: &str| format!("[[credential]]\nenv = 'A'\n{rest}");
    let good_credential = credential("from = { env = 'A' }\nhosts = ['a.example']\n");
    let cases: [(&str, &str, &str); _] = [
        (
            "[limits]\nmemroy = '1GiB'",
            "memroy",
            "did you mean `memory`?",
        ),
        (
            &format!("{good_credential}headers = ['X-Key: a']"),
            "'X-Key: a'",
            "the name alone",
        ),
        (
            &format!("{good_credential}headers = ['Host']"),
            "'Host'",
            "the gate sets or removes it",
        ),
        (
            &format!("{good_credential}parameters = ['key=']"),
            "'key='",
            "the name alone",
        ),
        ("[limit]", "limit", "did you mean `limits`?"),
        ("[[allows]]", "allows", "did you mean `allow`?"),
        ("Image = 'base'", "Image", "did you mean `image`?"),
        ("writable = true", "writable", "belongs under [workspace]"),
        (
            "[limits]\nextends = 'test'",
            "extends",
            "at the top of the file",
        ),
        ("zzz = 1", "zzz", "the keys here are version, extends"),
        (
            "isolation = 'hardwear'",
            "'hardwear'",
            "did you mean \"hardware\"?",
        ),
        (
            "registries = ['pip', 'gems']",
            "'gems'",
            "npm, pip, cargo, apt",
        ),
        ("version = 2\nlater = 1", "2", "upgrade doberman"),
        ("extends = 'reveiw'", "'reveiw'", "did you mean \"review\"?"),
        (
            "extends = 'missing.toml'",
            "'missing.toml'",
            "/profiles/missing.toml",
        ),
        (
            "image = 'node:22'",
            "'node:22'",
            "doberman image pull node:22",
        ),
        (
            "image = 'node@sha256:abc'",
            "'node@sha256:abc'",
            "64 lower-case hex",
        ),
        ("commands = []", "[]", "leave `commands` out"),
        (
            "commands = ['git', 'rm -rf']",
            "'rm -rf'",
            "without arguments",
        ),
        ("limits.cpus = 0", "0", "from 1 to 32"),
        ("limits.cpus = '2'", "'2'", "a whole number"),
        ("limits.memory = 2048", "2048", "a size such as"),
        ("limits.memory = '1KiB'", "'1KiB'", "at least \"64MiB\""),
        ("limits.timeout = '30'", "'30'", "a number and a unit"),
        ("workspace.writable = 'yes'", "'yes'", "true or false"),
        (
            "workspace.exclude = 'docs'",
            "'docs'",
            "a list in square brackets",
        ),
        ("[allow]\nhost = 'a.example'", "[allow]", "double brackets"),
        ("[[allow]]\nport = 1", "[[allow]]", "`host` is missing"),
        (
            "[[allow]]\nhost = 'https://a.example'",
            "'https://a.example'",
            "give the host alone",
        ),
        (
            "[[allow]]\nhost = '*.a.example'\nwhen_tainted = 'fetch'",
            "'fetch'",
            "one rule for each host",
        ),
        (&rule("port = 70000"), "70000", "from 1 to 65535"),
        (
            &rule("methods = ['GET', 'PSOT']"),
            "'PSOT'",
            "did you mean \"POST\"?",
        ),
        (&rule("paths = ['v1/**']"), "'v1/**'", "start with a slash"),
        (&rule("methods = []"), "[]", "leave `methods` out"),
        (
            &rule("address = 'localhost:80'"),
            "'localhost:80'",
            "127.0.0.1:8443",
        ),
        (&rule("protocol = 'tcp'"), "'a.example'", "needs a port"),
        (
            &rule("protocol = 'tcp'\nport = 1\npaths = ['/a']"),
            "['/a']",
            "no meaning for plain TCP",
        ),
        (
            &credential("from = { comand = ['a'] }\nhosts = ['a']"),
            "comand",
            "did you mean \"command\"?",
        ),
        (
            &credential("from = { command = [] }\nhosts = ['a']"),
            "{ command = [] }",
            "no program",
        ),
        (
            &credential("from = { env = 'A' }\nhosts = []"),
            "[]",
            "name the hosts",
        ),
        (&good_credential.repeat(2), "'A'", "two credentials"),
        (
            &format!("env.A = 'b'\n{good_credential}"),
            "'b'",
            "already the variable of a credential",
        ),
        (
            "[env]\n'A B' = 'c'",
            "'A B'",
            "letters, digits and underscores",
        ),
        (
            "mount = [{ source = 'a', target = 'data' }]",
            "'data'",
            "absolute path",
        ),
        (
            "mount = [{ source = 'a', target = '/workspace' }]",
            "'/workspace'",
            "needs \"/workspace\" for itself",
        ),
        (
            "mount = [{ source = 'a', target = '/d' }, { source = 'b', target = '/d/e' }]",
            "'/d/e'",
            "overlaps",
        ),
        ("image = base", "base", "TOML"),
    ];
    let wrong: Vec<_> = cases
        .iter()
        .map(|(text, place, words)| (complaint(text), place, words))
        .filter(|((underlined, message), place, words)| {
            underlined != *place || !message.contains(*words)
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
