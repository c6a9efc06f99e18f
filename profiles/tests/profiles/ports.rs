//! Ports in and out, and rules that nothing can reach.

use std::net::IpAddr;
use std::path::Path;

use doberman_profiles::{Profile, Publication};

use crate::parse;

fn rules(written: &[&str]) -> Profile {
    let rule = |keys: &&str| format!("{{ {keys} }}");
    let rules: Vec<_> = written.iter().map(rule).collect();
    parse(&format!("allow = [{}]", rules.join(",")))
}

fn idle(written: &[&str]) -> Vec<String> {
    let is_public = |address: IpAddr| !address.to_string().starts_with("10.");
    let errors = rules(written).rules_without_effect(is_public);
    errors.into_iter().map(|error| error.problem).collect()
}

#[test]
fn a_port_is_a_number_or_a_pair() {
    let pair = |host_port, port| Publication { host_port, port };
    let profile = parse("publish = [3000, '8080:80', '0:5173', '4000']");
    let expected = [
        pair(3000, 3000),
        pair(8080, 80),
        pair(0, 5173),
        pair(4000, 4000),
    ];
    assert_eq!(profile.publish, expected);
    for wrong in [
        "0",
        "-1",
        "65536",
        "'80:0'",
        "'0.0.0.0:80:80'",
        "'web'",
        "''",
        "true",
    ] {
        let text = format!("publish = [{wrong}]");
        assert!(Profile::parse(&text, Path::new("/")).is_err(), "{wrong}");
    }
    for wrong in ["when_tainted = 'fetch'", "csp = \"a\\u0000\"", "csp = 'é'"] {
        let text = format!("[published]\n{wrong}");
        assert!(Profile::parse(&text, Path::new("/")).is_err(), "{wrong}");
    }
}

#[test]
fn only_a_rule_for_the_loopback_with_an_address_takes_a_port_of_the_guests() {
    let profile = rules(&[
        "host = 'LocalHost', port = 1, address = '127.0.0.1:9', methods = ['GET']",
        "host = 'localhost', port = 1, address = '127.0.0.1:9'",
        "host = '127.0.0.1', port = 2, address = '127.0.0.1:9'",
        "host = 'localhost', port = 3",
        "host = 'db.test', port = 4, address = '127.0.0.1:9'",
    ]);
    let services = profile.host_services();
    let services: Vec<_> = services
        .iter()
        .map(|it| (it.host.as_str(), it.port))
        .collect();
    assert_eq!(services, [("localhost", 1), ("127.0.0.1", 2)]);
}

#[test]
fn a_rule_that_nothing_reaches_is_named_and_its_twin_is_not() {
    let pinned = "host = 'localhost', address = '127.0.0.1:9'";
    let narrow = "host = 'a.b.test', methods = ['GET']";
    let cases: [(&[&str], &[&str]); 8] = [
        (&["host = 'localhost'"], &[pinned]),
        (
            &["host = '10.0.0.1'"],
            &["host = '10.0.0.1', address = '10.0.0.1:443'"],
        ),
        (
            &["host = '*.localhost', address = '127.0.0.1:9'"],
            &["host = '*.localhost.test'"],
        ),
        (
            &["host = '2001:4860::1'"],
            &["host = '::1', address = '[::1]:9'"],
        ),
        (&["host = '*.test'", narrow], &[narrow, "host = '*.test'"]),
        (
            &["host = '*.test'", "host = '*.b.test'"],
            &["host = 'b.test'", "host = '*.b.test'"],
        ),
        (
            &["host = 'a.b.test'", narrow],
            &[narrow, "host = 'a.b.test', methods = ['GET', 'PUT']"],
        ),
        (
            &[pinned, "host = '127.0.0.1', address = '127.0.0.1:8'"],
            &[
                pinned,
                "host = '127.0.0.1', port = 80, address = '127.0.0.1:8'",
            ],
        ),
    ];
    for (flawed, sound) in cases {
        assert_eq!(idle(flawed).len(), 1, "{flawed:?}");
        assert_eq!(idle(sound), [""; 0], "{sound:?}");
    }
}

#[test]
fn the_manuals_profiles_are_valid_and_have_an_effect() {
    let pages = [
        include_str!("../../../docs/ports.md"),
        include_str!("../../../docs/root.md"),
    ]
    .concat();
    let examples: Vec<_> = pages.split("```toml\n").skip(1).collect();
    assert_eq!(examples.len(), 4);
    for example in examples {
        let profile = parse(example.split("```").next().unwrap());
        assert_eq!(profile.rules_without_effect(|_| true), []);
    }
}
