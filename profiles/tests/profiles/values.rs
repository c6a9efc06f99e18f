use std::path::Path;

use doberman_profiles::{
    FilePattern, HostName, HostPattern, PathPattern, Protocol, Rule, Size, TimeLimit,
};

#[test]
fn a_host_has_one_spelling() {
    for (text, name) in [
        ("API.Example.COM.", "api.example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("ｅxample。com", "example.com"),
        ("_srv.example.com", "_srv.example.com"),
        ("192.0.2.1", "192.0.2.1"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
    ] {
        let host: HostName = text.parse().unwrap();
        assert_eq!(host.as_str(), name);
        assert_eq!(name.parse(), Ok(host));
    }
}

#[test]
fn what_is_no_host_is_refused() {
    let long = ["a".repeat(64), "a.".repeat(128), "a".repeat(1 << 20)];
    let odd = [
        "",
        ".",
        "a..b",
        "a.b..",
        "a\0.b",
        "a b",
        "a\nb",
        "a:1",
        "a/b",
        "u@a",
        "a%2eb",
        "*.a",
        "0x7f.1",
        "2130706433",
        "127.1",
        "010.0.0.1",
    ];
    for text in odd.into_iter().chain(long.iter().map(String::as_str)) {
        assert!(text.parse::<HostName>().is_err(), "{text:.70?}");
    }
}

#[test]
fn a_wildcard_matches_only_names_below_it() {
    let matches = |pattern: &str, host: &str| {
        pattern
            .parse::<HostPattern>()
            .unwrap()
            .matches(&host.parse().unwrap())
    };
    assert!(
        matches("*.example.com", "a.example.com") && matches("*.Example.com", "a.b.EXAMPLE.com.")
    );
    for host in ["example.com", "badexample.com", "a.example.com.other.test"] {
        assert!(!matches("*.example.com", host), "{host}");
    }
    assert!(!matches("example.com", "a.example.com"));
    for pattern in [
        "*",
        "*.",
        "a*.example.com",
        "a.*.com",
        "*.*.com",
        "*.0.2.1",
        "*.192.0.2.1",
    ] {
        assert!(pattern.parse::<HostPattern>().is_err(), "{pattern}");
    }
}

#[test]
fn a_path_pattern_keeps_to_its_segments() {
    let matches = |pattern: &str, path| pattern.parse::<PathPattern>().unwrap().matches(path);
    assert!(
        matches("/v1/**", "/v1/a/b")
            && matches("/v1/**", "/v1/")
            && matches("/*/x", "/a/x")
            && matches("/**", "/")
    );
    assert!(
        !matches("/v1/**", "/v10/a")
            && !matches("/*/x", "/a/b/x")
            && !matches("/a", "/A")
            && !matches("/a", "/a/")
    );
}

#[test]
fn a_file_pattern_reads_as_in_gitignore() {
    let pattern = |text: &str| text.parse::<FilePattern>().unwrap();
    for (text, matched, missed) in [
        ("*.pem", "a/b.pem", "a/b.pem.txt"),
        ("build/", "a/build/out", "builds/out"),
        ("/build", "build/out", "a/build"),
        ("./dist/*.js", "dist/a.js", "dist/a/b.js"),
        ("dist/**", "dist/a/b", "a/dist/b"),
    ] {
        assert!(
            pattern(text).matches(matched.as_ref()) && !pattern(text).matches(missed.as_ref()),
            "{text}"
        );
        assert!(
            Path::new(matched)
                .ancestors()
                .skip(1)
                .all(|above| pattern(text).may_match_inside(above)),
            "{text}"
        );
    }
    assert!(!pattern("dist/**").may_match_inside("other".as_ref()));
    for text in ["", "/", "../a", "a/../b", "!a", "~/a", "a["] {
        assert!(text.parse::<FilePattern>().is_err(), "{text}");
    }
}

#[test]
fn sizes_and_times_need_a_unit_and_a_sane_amount() {
    for (text, bytes) in [
        ("2GiB", 2 << 30),
        ("2g", 2 << 30),
        ("2Gi", 2 << 30),
        ("1.5 GB", 1_500_000_000),
        ("512mib", 512 << 20),
        ("7B", 7),
    ] {
        let size: Size = text.parse().unwrap();
        assert_eq!(size.bytes(), bytes, "{text}");
        assert_eq!(size.to_string().parse(), Ok(size));
    }
    for text in [
        "",
        "2",
        "GiB",
        "-1GiB",
        "0B",
        "1,5GB",
        "1.2.3GB",
        "2 gigs",
        "2i",
        "99999999999999999999TiB",
    ] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
    assert_eq!(
        "1h 30m".parse::<TimeLimit>().unwrap().duration().as_secs(),
        5400
    );
    for text in ["", "30", "0s", "-1s", "soon", "999years"] {
        assert!(text.parse::<TimeLimit>().is_err(), "{text}");
    }
}

#[test]
fn a_rule_comes_from_a_host_and_a_port() {
    for (text, host, port, protocol) in [
        ("Example.com", "example.com", 443, Protocol::Https),
        ("*.example.com:80", "*.example.com", 80, Protocol::Http),
        ("[2001:db8::1]:8443", "2001:db8::1", 8443, Protocol::Https),
        ("2001:db8::1", "2001:db8::1", 443, Protocol::Https),
    ] {
        let rule: Rule = text.parse().unwrap();
        assert_eq!(
            (rule.host.to_string().as_str(), rule.port, rule.protocol),
            (host, port, protocol)
        );
    }
    for text in ["", "a:0", "a:65536", "a:", "https://a", "a:b"] {
        assert!(text.parse::<Rule>().is_err(), "{text}");
    }
}
