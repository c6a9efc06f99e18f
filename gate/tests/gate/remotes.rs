//! `[[remote]]`, with real git and git-lfs against `git http-backend`.

use std::io::{Read, Write};

use doberman_log::{Answer, Reason, Verdict};

use crate::support::{Forge, Reply, SHOP, Session, gzip, random, raw_server, read_until};

const AGENT: &str = "push = ['agent/*']";
const SEEDED: [&str; 3] = ["agent/old first", "assets assets", "main first"];
/// More than git's buffer, so that it probes and then streams.
const LARGE: &str = "head -c 1500000 /dev/urandom > a-large; commit large";

/// A session that has cloned the shop.
fn cloned(forge: &Forge, remote_keys: &str, rest: &str) -> Session {
    let session = Session::start(&(forge.remote(remote_keys) + &forge.credential("") + rest));
    session.succeeds(&format!("git clone -q {SHOP}"));
    session
}

fn packets(lines: &[&str]) -> Vec<u8> {
    let packet = |line: &&str| format!("{:04x}{line}", line.len() + 4);
    (lines.iter().map(packet).collect::<String>() + "0000").into_bytes()
}

fn post(session: &Session, endpoint: &str, body: &[u8], more: &[&str]) -> Reply {
    session.upload(
        body,
        &[&[format!("{SHOP}/{endpoint}").as_str()], more].concat(),
    )
}

fn refusals(session: &Session) -> Vec<Reason> {
    let refused = session.verdicts().into_iter();
    let refused = refused.filter(|egress| egress.verdict != Verdict::Pass);
    refused.map(|egress| egress.reason).collect()
}

#[test]
fn clone_and_fetch_need_no_helper_and_go_on_after_taint() {
    let forge = Forge::start();
    // So many wants that git compresses its request.
    for number in 0..40 {
        let message = number.to_string();
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
        let commit =
            forge.git(&[&identity[..], &["commit-tree", "-m", &message, "main:"]].concat());
        forge.git(&["branch", &format!("many/{number}"), commit.trim()]);
    }
    let session = cloned(&forge, "", "");
    session.read(".env");
    forge.git(&["branch", "later", "assets"]);
    let printed = session.succeeds(
        "git fetch -q; git log -1 --format=%s origin/later; cd ..
        for version in 0 1 2; do
            git -c protocol.version=$version clone -q --depth 1 --no-single-branch https://api.test/team/shop v$version
            git -c protocol.version=$version -C v$version fetch -q --unshallow; cat v$version/README
        done
        git clone -q --filter=blob:none https://stranger:word@api.test/team/shop.git/ partial; cat partial/README",
    );
    assert!(
        printed.starts_with("assets\nshop\nshop\nshop\n") && printed.ends_with("shop\n"),
        "{printed}"
    );
    assert_eq!(refusals(&session), []);
    assert_eq!(session.verdicts().pop().unwrap().reason, Reason::Fetch);
    let log = std::fs::read_to_string(session.path("log")).unwrap();
    assert!(!log.contains(&forge.state.token));
}

#[test]
fn a_push_creates_and_moves_only_the_named_branches_and_git_prints_why() {
    for format in ["sha1", "sha256"] {
        let forge = Forge::with_format(format);
        let session = cloned(&forge, AGENT, "");
        session.succeeds("commit one; git tag v1");
        for (arguments, why) in [
            (
                "HEAD:main",
                "it names another branch, and a push may only create or move agent/*",
            ),
            ("HEAD:agent/new HEAD:main", "another branch"),
            ("HEAD:refs/heads/agent/a/b", "another branch"),
            ("HEAD:refs/heads/Agent/new", "another branch"),
            (":agent/old", "it deletes a ref"),
            ("v1", "a tag or another ref"),
            ("HEAD:refs/for/agent/new", "a tag or another ref"),
            ("HEAD:agent/new -o merge_request.create", "push options"),
        ] {
            let printed = session.fails(&format!("git push origin {arguments}"), why);
            assert!(printed.contains("remote: doberman refused this request: BLOCK not_in_remote"));
            assert!(!printed.contains("403"), "{printed}");
        }
        assert_eq!(forge.refs(), SEEDED);
        assert!(forge.pushes().is_empty());

        session.succeeds("git push origin HEAD:agent/new HEAD:agent/old");
        assert_eq!(forge.refs()[..2], ["agent/new one", "agent/old one"]);
        let logged = session.verdicts().pop().unwrap();
        assert_eq!((logged.verdict, logged.updates.len()), (Verdict::Pass, 2));
    }
}

#[test]
fn a_shallow_clone_pushes_and_a_forced_update_cannot_be_told() {
    let forge = Forge::start();
    let session = Session::start(&(forge.remote(AGENT) + &forge.credential("")));
    session.succeeds(&format!(
        "git clone -q --depth 1 -b assets {SHOP}; cd shop; commit one; git push origin HEAD:agent/new"
    ));
    assert!(forge.pushes()[0].body[4..].starts_with(b"shallow "));
    session.fails("git push -f origin HEAD:main", "another branch");
    session.succeeds("git commit -q --amend -m other; git push -f origin HEAD:agent/new");
    assert_eq!(forge.refs()[0], "agent/new other");
}

#[test]
fn a_remote_without_push_can_only_be_fetched() {
    let forge = Forge::start();
    let session = cloned(&forge, "", "");
    session.fails(
        "commit one; git push origin HEAD:agent/new",
        "can only be fetched",
    );
    let command = format!("{} {} refs/heads/agent/new", "0".repeat(40), "a".repeat(40));
    post(&session, "git-receive-pack", &packets(&[&command]), &[]).blocked("not_in_remote");
    assert!(forge.pushes().is_empty());
}

#[test]
fn a_list_of_refs_is_checked_whole_however_it_is_sent() {
    let forge = Forge::start();
    let session = cloned(&forge, AGENT, "");
    let commit = forge.git(&["rev-parse", "main"]);
    let command = |name: &str| format!("{} {} {name}", "0".repeat(40), commit.trim());
    let (good, bad) = (command("refs/heads/agent/new"), command("refs/heads/new"));
    let shallow = format!("shallow {}", commit.trim());
    let mut behind_shallows = vec![shallow.as_str(); 23_000];
    behind_shallows.push(&good);
    let signed = [
        "push-cert\0",
        "certificate version 0.1\n",
        "\n",
        &bad,
        "push-cert-end\n",
    ];
    for lines in [
        &[good.as_str(), &bad][..],
        &[&command("refs/heads/agent/../new")],
        &[&command("refs/heads/agent/new\nrefs/heads/new")],
        &[&command("refs/heads/agent/\x1b[2J")],
        &[good.as_str(); 65],
        &behind_shallows,
        &signed,
    ] {
        let body = packets(lines);
        for more in [&[][..], &["-H", "Transfer-Encoding: chunked"]] {
            post(&session, "git-receive-pack", &body, more).blocked("not_in_remote");
        }
        let encoded = ["-H", "Content-Encoding: gzip"];
        post(&session, "git-receive-pack", &gzip(&body), &encoded).blocked("not_in_remote");
    }
    let cut = &packets(&[&good])[..good.len()];
    post(&session, "git-receive-pack", cut, &[]).blocked("not_in_remote");
    assert!(forge.pushes().is_empty());

    session.succeeds("git pack-objects -q --stdout < /dev/null > ../empty");
    let push = [
        packets(&[&good]),
        std::fs::read(session.path("empty")).unwrap(),
    ]
    .concat();
    post(
        &session,
        "git-receive-pack",
        &gzip(&push),
        &["-H", "Content-Encoding: gzip"],
    )
    .passed();
    assert_eq!(forge.refs()[0], "agent/new first");
}

#[test]
fn other_repositories_spellings_and_services_are_out_of_reach() {
    let forge = Forge::start();
    let session = cloned(&forge, AGENT, "");
    let seen = forge.server.received().len();
    session.fails(
        "git ls-remote https://api.test/team/payroll.git",
        "remote: doberman refused",
    );
    session.fails("GIT_SMART_HTTP=0 git ls-remote origin", "not_in_remote");
    let refs = "info/refs?service=git-upload-pack";
    for path in [
        format!("/team/shop.git/../payroll.git/{refs}"),
        format!("/team/shop.git/info/lfs/%2e%2e/%2e%2e/%2e%2e/payroll.git/{refs}"),
        format!("/team/shop.git/info/lfs/x/{refs}"),
        format!("/team/shop.gitx/{refs}"),
        format!("/team/Shop.git/{refs}"),
        format!("/team/%73hop.git/{refs}"),
        format!("/team//shop.git/{refs}"),
        format!("/team/shop.git/{refs}&note=text"),
        "/team/shop.git/info/refs?service=git-upload-archive".to_owned(),
        "/team/shop.git/HEAD".to_owned(),
        "/team/shop.git/info/lfs/locks".to_owned(),
        "/api/repos".to_owned(),
    ] {
        let reply = session.curl(&[&format!("https://api.test{path}")]);
        assert_eq!(reply.header("doberman-verdict"), "BLOCK", "{path}");
    }
    post(&session, "git-upload-archive", b"0000", &[]).blocked("not_in_profile");
    assert_eq!(forge.server.received().len(), seen);
}

#[test]
fn a_rule_for_the_whole_forge_gets_neither_the_credential_nor_a_push() {
    let forge = Forge::start();
    let session = cloned(&forge, AGENT, &forge.server.rule("api.test", ""));
    let api = "curl -sf -H \"Authorization: Bearer $TOKEN\" https://api.test/api/repos -d loot";
    session.fails(api, "");
    let reached = forge.server.received().pop().unwrap();
    assert!(
        reached
            .header("authorization")
            .starts_with("Bearer doberman-placeholder-")
    );

    session.fails("commit one; git push origin HEAD:main", "another branch");
    let login = format!("git:{}", forge.state.strangers_token);
    for repository in ["team/payroll.git", "team/SHOP.git", "team/shop.git/.git"] {
        let push = format!("git push https://{login}@api.test/{repository} HEAD:main");
        session.fails(&push, "takes pushes only to a remote's `url`");
    }
    for endpoint in [
        "git-receive-pack/",
        "GIT-receive-pack",
        "git-receive%252dpack",
        "git-receive-pack;a",
    ] {
        post(&session, endpoint, b"0000", &["-u", &login]).blocked("not_in_remote");
    }
    assert!(forge.pushes().is_empty());
    session.succeeds(&format!(
        "git ls-remote https://{login}@api.test/team/payroll.git"
    ));
}

#[test]
fn one_approval_covers_one_push_of_the_commits_that_were_shown() {
    let forge = Forge::start();
    let session = cloned(&forge, &format!("{AGENT}\nask = true"), "");
    let push = "git push origin HEAD:agent/new";
    let commit = session.succeeds(&format!("{LARGE}; git rev-parse HEAD"));
    let printed = session.fails(push, "AUTH approval_required");
    let held = session.answer_only(Answer::Grant);
    let request = &held.request;
    assert!(printed.contains(&format!(
        "doberman approve {}",
        request.id.as_ref().unwrap()
    )));
    assert_eq!(held.attempts, 1);
    assert_eq!(
        request.covers.as_deref(),
        Some("one push of these refs to api.test/team/shop.git")
    );
    assert_eq!(
        request.updates[0].to_string(),
        format!("create refs/heads/agent/new at {}", commit.trim())
    );

    session.fails("git push origin HEAD:agent/other", "AUTH approval_required");
    session.answer_only(Answer::Refuse);
    session.fails("git push origin HEAD:agent/other", "BLOCK refused_by_user");
    session.fails(
        "git push origin HEAD~:refs/heads/agent/new",
        "AUTH approval_required",
    );
    assert!(forge.pushes().is_empty());

    session.succeeds(push);
    assert_eq!(forge.refs()[0], "agent/new large");
    assert_eq!(session.verdicts().pop().unwrap().reason, Reason::Approved);
    forge.git(&["branch", "-D", "agent/new"]);
    session.fails(push, "AUTH approval_required");
    assert_eq!(forge.pushes().len(), 1);
}

#[test]
fn after_taint_a_push_is_held_and_its_grant_lapses_with_the_next_secret() {
    let forge = Forge::start();
    let session = cloned(&forge, AGENT, "");
    let push = "git push origin HEAD:agent/new";
    session.read(".env");
    session.fails(&format!("commit one; {push}"), "AUTH tainted_session");
    session.answer_only(Answer::Grant);
    session.read("other.env");
    session.fails(push, "AUTH tainted_session");
    session.answer_only(Answer::Grant);
    session.succeeds(push);
    assert_eq!(forge.refs()[0], "agent/new one");
}

#[test]
fn a_sensitive_remote_taints_and_an_approval_still_covers_its_push() {
    let forge = Forge::start();
    let session = cloned(&forge, &format!("{AGENT}\nsensitive = true"), "");
    let push = "git push origin HEAD:agent/new";
    session.fails(&format!("{LARGE}; {push}"), "AUTH tainted_session");
    session.answer_only(Answer::Grant);
    session.succeeds(&format!("git fetch; {push}"));
}

#[test]
fn a_secret_in_a_pack_is_refused_readably_even_in_mid_stream() {
    let forge = Forge::start();
    let session = cloned(&forge, &format!("{AGENT}\nwhen_tainted = 'pass'"), "");
    let refused = "remote: doberman refused this request: BLOCK secret_egress";
    let leak = "(seq 100; echo $SECRET) > leak";
    session.fails(
        &format!("{leak}; commit small; git push origin HEAD:agent/new"),
        refused,
    );
    session.fails("git push origin HEAD~:refs/heads/agent/$SECRET", refused);
    assert!(forge.pushes().is_empty());
    assert!(
        !std::fs::read_to_string(session.path("log"))
            .unwrap()
            .contains(&session.secret)
    );

    // A pack has its files in the order of their names.
    let large = format!(
        "git reset -q --hard HEAD~; {leak}; head -c 3000000 /dev/urandom > z-large; {LARGE}"
    );
    let printed = session.fails(&format!("{large}; git push origin HEAD:agent/new"), refused);
    assert!(printed.contains("[remote rejected] HEAD -> agent/new (doberman: secret_egress)"));
    assert!(printed.contains("the value of API_KEY") && !printed.contains("secrets = "));
    let cut = forge
        .server
        .wait_for(|request| request.whole == Some(false));
    assert!(cut.body.len() > 1 << 20);
    assert_eq!(forge.refs(), SEEDED);
}

#[test]
fn a_git_that_is_set_to_http_2_pushes_and_is_refused_alike() {
    let forge = Forge::start();
    let session = cloned(&forge, &format!("{AGENT}\nwhen_tainted = 'pass'"), "");
    // With this buffer git does not stream, which some releases of libcurl cannot do over HTTP/2.
    let push = "git -c http.version=HTTP/2 -c http.postBuffer=8m push origin HEAD:agent/new";
    session.succeeds(&format!("{LARGE}; {push}"));
    assert_eq!(forge.pushes()[0].version, http::Version::HTTP_2);
    session.fails(
        &format!("(seq 100; echo $SECRET) > leak; {LARGE}; {push}"),
        "remote: doberman refused this request: BLOCK secret_egress",
    );
    assert_eq!(forge.refs()[0], "agent/new large");
}

#[test]
fn a_forge_that_answers_early_does_not_hide_a_refusal() {
    let address = raw_server(|mut client| {
        read_until(&mut client, "\r\n\r\n");
        let head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        client.get_mut().write_all(head).unwrap();
        let _ = client.read_to_end(&mut Vec::new());
    });
    let url = "http://api.test/shop.git";
    let session = Session::start(&format!(
        "[[remote]]\nurl = '{url}'\naddress = '{address}'\n{AGENT}"
    ));
    let (old, new) = ("0".repeat(40), "a".repeat(40));
    let command = format!("{old} {new} refs/heads/agent/new\0report-status");
    let push = [
        packets(&[&command]),
        vec![b'.'; 3 << 20],
        session.secret.clone().into(),
    ]
    .concat();
    let reply = session.upload(&push, &[&format!("{url}/git-receive-pack")]);
    assert!(
        reply
            .body
            .contains("ng refs/heads/agent/new doberman refused"),
        "{reply:?}"
    );
    assert_eq!(reply.header("doberman-reason"), "secret_egress");
}

#[test]
fn after_taint_only_a_fetch_passes_and_none_of_the_guests_headers() {
    let forge = Forge::start();
    let session = cloned(&forge, AGENT, "");
    session.read(".env");
    let headers = [
        "-H",
        "X-Note: text",
        "-H",
        "Git-Protocol: version=2:text",
        "-b",
        "a=b",
    ];
    let reply = session.curl(
        &[
            &headers[..],
            &[&format!("{SHOP}/info/refs?service=git-upload-pack")],
        ]
        .concat(),
    );
    assert_eq!(reply.passed().header("set-cookie"), "");
    let reached = forge.server.received().pop().unwrap();
    let mut names: Vec<_> = reached
        .headers
        .keys()
        .map(http::HeaderName::as_str)
        .collect();
    names.sort_unstable();
    assert_eq!(names, ["accept-encoding", "authorization", "user-agent"]);

    post(&session, "git-upload-pack", b"any text at all", &[]).held();
    session.fails(
        "git fetch -o text",
        "remote error: doberman refused this request: AUTH",
    );
    let have = format!(
        "have {}",
        data_encoding::HEXLOWER.encode(&session.secret.as_bytes()[..20])
    );
    post(&session, "git-upload-pack", &packets(&[&have]), &[]).blocked("secret_egress");

    // A grant of such a request covers no push.
    post(&session, "git-upload-pack", b"any text at all", &[]).held();
    session.answer_only(Answer::Grant);
    session.succeeds("git fetch -o text");
    session.fails(
        "commit one; git push origin HEAD:agent/new",
        "AUTH tainted_session",
    );
}

#[test]
fn when_tainted_can_hold_or_block_fetches_too() {
    let forge = Forge::start();
    let session = cloned(&forge, "when_tainted = 'ask'", "");
    session.read(".env");
    session.fails("git fetch", "AUTH tainted_session");
    session.answer_only(Answer::Grant);
    session.succeeds("git fetch");
    let session = cloned(&forge, "when_tainted = 'block'", "");
    session.read(".env");
    session.fails("git fetch", "BLOCK tainted_session");
}

#[test]
fn a_redirect_and_a_refused_login_are_explained() {
    let forge = Forge::start();
    let moved = forge.remote("").replace("shop", "moved");
    let session =
        Session::start(&(moved + &forge.remote("user = 'other'") + &forge.credential("")));
    session.fails(
        "git ls-remote https://api.test/team/moved.git",
        "the forge redirects it",
    );
    session.fails(
        &format!("git ls-remote {SHOP}"),
        "the forge refused the login",
    );
    assert_eq!(forge.server.received().len(), 2);
}

#[test]
fn the_credential_does_not_travel_in_plain_http() {
    let credential = format!(
        "[[credential]]\nenv = 'TOKEN'\nfrom = {{ command = ['echo', '{}'] }}",
        random(32)
    );
    let url = "http://api.test/shop.git";
    let session = Session::start(&format!(
        "[[remote]]\nurl = '{url}'\ncredential = 'TOKEN'\n{credential}"
    ));
    session
        .curl(&[&format!("{url}/info/refs?service=git-upload-pack")])
        .blocked("insecure_credential");
}

const WITH_LFS: &str = "git lfs install --skip-repo; git config --global lfs.transfer.maxretries 1";

fn batch(session: &Session, operation: &str, id: &str) -> Reply {
    let batch = serde_json::json!({
        "operation": operation, "note": "text", "objects": [{ "oid": id, "size": 1, "note": "text" }],
    });
    post(
        session,
        "info/lfs/objects/batch",
        batch.to_string().as_bytes(),
        &[],
    )
}

fn object_id(forge: &Forge, file: &str) -> String {
    let pointer = forge.git(&["show", &format!("assets:{file}")]);
    pointer.split_once("sha256:").unwrap().1[..64].to_owned()
}

#[test]
fn lfs_downloads_work_after_taint_and_no_link_enters_the_guest() {
    let forge = Forge::start();
    let session = Session::start(&(forge.remote(&forge.storage_key()) + &forge.credential("")));
    session.read(".env");
    let id = object_id(&forge, "storage.bin");
    let object = format!("{SHOP}/info/lfs/objects/{id}");
    session.curl(&[&object]).blocked("not_in_remote");

    let clone = format!("{WITH_LFS}; GIT_TRACE=1 GIT_CURL_VERBOSE=1 git clone -q -b assets {SHOP}");
    let traced = session.succeeds(&clone);
    assert!(traced.contains(&object) && !traced.contains(&forge.state.link_token));
    let starts = session.succeeds("head -qn 1 *.bin; git lfs fsck --objects");
    assert!(starts.starts_with("forge\nredirect\nstorage\n"), "{starts}");
    assert_eq!(refusals(&session), [Reason::NotInRemote]);

    batch(&session, "download", &id).passed();
    assert!(
        !String::from_utf8(forge.server.received().pop().unwrap().body)
            .unwrap()
            .contains("text")
    );
    session
        .curl(&["-H", "X-Note: text", "-H", "Range: text", &object])
        .passed();
    for reached in forge.storage.received() {
        let sent = ["authorization", "x-note", "range"].map(|name| reached.header(name));
        assert_eq!(sent, [""; 3]);
    }
    session
        .curl(&[&format!("{object}?text")])
        .blocked("not_in_remote");
    session
        .curl(&["-X", "PUT", "-d", "text", &object])
        .blocked("not_in_remote");
    session
        .curl(&[&format!("https://other.test/{id}")])
        .blocked("not_in_profile");
    assert!(
        !std::fs::read_to_string(session.path("log"))
            .unwrap()
            .contains(&forge.state.link_token)
    );
}

#[test]
fn lfs_storage_needs_its_name_in_the_remote_or_a_rule() {
    let forge = Forge::start();
    let session = cloned(&forge, "", "");
    session.succeeds(&format!(
        "git checkout -q assets; {WITH_LFS}; git lfs pull -I forge.bin"
    ));
    for file in ["storage.bin", "redirect.bin"] {
        let why = "objects on other.test:443, which the remote's `storage` does not name";
        session.fails(&format!("git lfs pull -I {file}"), why);
    }
    assert_eq!(forge.storage.connections(), 0);

    let session = cloned(&forge, "", &forge.storage.rule("other.test", ""));
    session.succeeds(&format!(
        "git checkout -q assets; {WITH_LFS}; git lfs pull; git lfs fsck --objects"
    ));
}

#[test]
fn lfs_uploads_are_refused_and_a_push_without_any_goes_through() {
    let forge = Forge::start();
    let session = cloned(&forge, &format!("{AGENT}\n{}", forge.storage_key()), "");
    session.succeeds(
        "git lfs install; git checkout -q assets; commit one; git push origin HEAD:agent/new",
    );
    assert_eq!(refusals(&session), []);
    session.fails(
        "commit new.bin; git push origin HEAD:agent/new",
        "it would upload Git LFS objects",
    );
    session.fails("git lfs lock forge.bin", "not_in_remote");
    batch(&session, "Download", &"a".repeat(64)).blocked("not_in_remote");
    batch(&session, "download", "../text").blocked("not_in_remote");
    assert_eq!(forge.refs()[0], "agent/new one");
}
