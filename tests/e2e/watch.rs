//! `doberman watch`, the bell and more time, in a real terminal emulator.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::clients::site::{Response, Site};
use crate::harness::{User, backend, eventually, random, write};
use crate::live::Live;
use crate::tmux::Pane;

/// The host's proxy, which is how a test answers for a name that no rule leads to.
pub struct Elsewhere {
    pub site: Site,
    address: String,
}

impl Elsewhere {
    pub fn start() -> Self {
        let site = Site::plain(|request| Response::new(200, format!("served {}\n", request.path)));
        let address = format!("http://127.0.0.1:{}", site.port);
        Self { site, address }
    }

    pub fn variables(&self) -> [(&str, &str); 2] {
        ["HTTP_PROXY", "http_proxy"].map(|name| (name, &*self.address))
    }

    pub fn urls(&self) -> Vec<String> {
        let requests = self.site.requests().into_iter();
        requests.map(|request| request.path).collect()
    }
}

#[test]
fn a_person_answers_in_watch_and_no_text_of_the_guests_drives_its_screen() {
    let (user, elsewhere) = (User::new(), Elsewhere::start());
    let limits = "[limits]\ntimeout = '20m'\nmax_timeout = '1h'";
    user.profile(
        "asking",
        &format!("extends = 'test'\nunknown_hosts = 'ask'\nwait = '9m'\n{limits}"),
    );
    let hostile = "\x1b]2;taken\x07\x1b[?1049l\x1b[2J\n";
    user.write(
        format!("{hostile}/.env"),
        format!("API_TOKEN={}", random(32)),
    );
    user.write(
        "task",
        r"set -e; echo new >added
        (exec -a $'\e]2;taken\a\e[?1049l' sleep 777) &
        curl -s http://docs.test/guide; curl -s -d note http://docs.test/edit
        curl -s http://paste.test/ | grep -o refused_by_user; read
        cat ./*/.env >/dev/null; curl -s http://docs.test/later",
    );
    write(
        &user.path("bin/notify-send"),
        "#!/bin/sh\necho \"$@\" >>\"$0.log\"",
    );
    fs::set_permissions(
        user.path("bin/notify-send"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let run = format!(
        "PATH=$PWD/../bin:$PATH doberman run --backend {} -p asking . -- bash task",
        backend()
    );
    let session = Pane::open(&user, &elsewhere.variables(), &run);

    session.until("the bell", |_| session.state("window_bell_flag") == "1");
    let told = || fs::read_to_string(user.path("bin/notify-send.log")).unwrap_or_default();
    eventually("the notification", || {
        told().contains("A request to docs.test is held")
    });
    assert!(!session.screen().contains("docs.test"));
    assert_eq!(elsewhere.urls().len(), 0);

    let watch = Pane::open(&user, &[], "doberman watch");
    for text in [
        "> waits GET docs.test:80/guide",
        "add    added",
        "taken\\u{7}\\u{1b}[?1049l' 777",
        "m left",
    ] {
        watch.expect(text);
    }
    watch.paste("ggg").press("e").expect("added 30m");
    assert_eq!(elsewhere.urls().len(), 0);
    watch
        .press("e")
        .expect("added 10m")
        .press("e")
        .expect("no more time");

    watch.answer("g", "every request to docs.test:80");
    watch.answer("r", "every request to paste.test:80");
    session
        .expect("served http://docs.test/edit")
        .expect("refused_by_user");
    session.press("Enter");
    watch.expect("secrets read: /workspace/source/\\u{1b}]2;taken");
    assert_ne!(watch.state("pane_title"), "taken");
    assert_eq!(watch.state("alternate_on"), "1");
    watch.answer("g", "GET to docs.test:80").expect("exit=0");
    assert_eq!(watch.state("alternate_on"), "0");

    session
        .expect("egress: 3 PASS, 0 AUTH, 1 BLOCK")
        .expect("exit=0");
    assert_eq!(
        elsewhere.urls(),
        ["guide", "edit", "later"].map(|path| format!("http://docs.test/{path}"))
    );
    let receipt = user.receipt();
    let answers = receipt["answers"].as_array().unwrap().iter();
    let answers: Vec<_> = answers
        .map(|it| json!([it["answer"], it["host"], it["reason"]]))
        .collect();
    let expected = [
        json!(["grant", "docs.test", "unknown_host"]),
        json!(["refuse", "paste.test", "unknown_host"]),
        json!(["grant", "docs.test", "tainted_session"]),
    ];
    assert_eq!(answers, expected);
    assert_eq!(receipt["extended_seconds"], 40 * 60);
    assert_eq!(user.events("extended").len(), 2);
}

#[test]
fn a_near_timeout_rings_and_a_cut_off_program_gives_the_screen_back() {
    let user = User::new();
    let script = r"printf '\e[?1049h\e[?25lfull screen'; sleep 600";
    user.write("task", script);
    let session = Pane::open(&user, &[], "doberman run --timeout 12s . -- bash task");
    session.expect("timed out with status 124");
    let states =
        ["window_bell_flag", "alternate_on", "cursor_flag"].map(|name| session.state(name));
    assert_eq!(states, ["1", "0", "1"]);
}

#[test]
fn an_extension_moves_the_end_and_only_where_the_profile_allows_it() {
    let user = User::new();
    user.profile("longer", "[limits]\nmax_timeout = '1h'");
    let live = Live::start(user, &["--profile", "longer", "--timeout", "15s"]);
    let extended = live
        .doberman("extend", &["--by", "2h", "--json"])
        .success()
        .json();
    assert_eq!(
        [&extended["added_seconds"], &extended["spare_seconds"]],
        [3585, 0]
    );
    assert_eq!(live.guest("sleep 16; echo alive"), "alive\n");
    live.doberman("extend", &[]).refuses("no more time");
    live.doberman("watch", &[]).refuses("needs a terminal");
    live.doberman("stop", &[]).success();
    live.user
        .doberman(&["watch"])
        .refuses("no session is running");
}
