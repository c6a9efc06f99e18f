use secrecy::ExposeSecret;

use super::*;

#[test]
fn ignored_files_stay_out_unless_secret_included_or_tracked() {
    let value = secret();
    let host = Host::new(&format!(
        "git init -q; printf '.env\\n*.log\\n!keep.log\\nbuild/\\nvendor/\\n{{a,b}}\\n' > .gitignore
         mkdir -p build vendor/lib src docs; touch a '{{a,b}}' keep.log x.log forced.log build/out build/kept vendor/lib/v
         echo '*.tmp' > src/.gitignore; touch src/x.tmp x.tmp docs/d local; echo local > .git/info/exclude
         git add -f forced.log build/kept; git add .; git commit -qm one; echo API_TOKEN={value} > .env"
    ));
    let capture = host.capture("[workspace]\ninclude = ['vendor/lib']\nexclude = ['docs']");
    assert_eq!(
        host.inside(&capture, LIST),
        ".env .gitignore a build/kept forced.log keep.log src/.gitignore vendor/lib/v x.tmp\n"
    );
    assert_eq!(
        host.inside(&capture, "git status --porcelain; tr -d '\\0' < .env"),
        ""
    );
    assert_eq!(sealed_paths(&capture), ["/workspace/source/.env"]);
    assert_eq!(
        capture.sealed[0].bytes.expose_secret(),
        format!("API_TOKEN={value}\n").as_bytes()
    );
    assert!(!disks_hold(&capture.disks, &value));
    assert!(
        matches!(&capture.warnings[..], [warning] if warning.contains("docs/d")),
        "{:?}",
        capture.warnings
    );
}

#[test]
fn without_git_everything_enters_and_links_stay_links() {
    let value = secret();
    let host = Host::new(&format!(
        "mkdir ../outside; echo {value} > ../outside/file; ln -s ../outside directory; ln -s \"$PWD/../outside/file\" link
         echo '*' > .gitignore; echo x > tool; chmod 4711 tool; mkfifo pipe"
    ));
    let capture = host.capture("");
    assert_eq!(
        host.inside(&capture, LIST),
        ".gitignore directory link tool\n"
    );
    assert_eq!(
        host.inside(&capture, "readlink directory; stat -c %a tool"),
        "../outside\n711\n"
    );
    assert!(!disks_hold(&capture.disks, &value));
    assert_eq!(capture.commit, None);
}

#[test]
fn every_name_of_a_secret_file_is_sealed() {
    let value = secret();
    let host = Host::new(&format!(
        "echo DB_PASSWORD={value} > prod.conf; ln prod.conf a-note"
    ));
    let capture = host.capture("[secrets]\npaths = ['prod.conf']");
    assert_eq!(
        sealed_paths(&capture),
        ["/workspace/source/a-note", "/workspace/source/prod.conf"]
    );
    assert!(!disks_hold(&capture.disks, &value));
}

#[test]
fn masking_serves_fake_values_and_still_knows_the_real_ones() {
    let value = secret();
    let host = Host::new(&format!("echo API_TOKEN={value} > .env"));
    let capture = host.capture("[secrets]\non_read = 'mask'");
    assert!(host.inside(&capture, "cat .env").starts_with("API_TOKEN="));
    assert!(capture.sealed.is_empty() && !disks_hold(&capture.disks, &value));
    assert_eq!(capture.secrets[0].expose(), value.as_bytes());
    assert_eq!(capture.masked, [Path::new("/workspace/source/.env")]);
    assert!(host.capture("").masked.is_empty());
}

#[test]
fn mounts_are_scanned_like_the_workspace() {
    let value = secret();
    let host = Host::new(&format!(
        "mkdir ../data; echo rows > ../data/table; echo API_TOKEN={value} | tee ../data/.env > ../.env"
    ));
    let capture = host.capture(
        "mount = [{ source = 'data', target = '/data' }, { source = '.env', target = '/etc/app' }]",
    );
    assert_eq!(host.inside(&capture, "cat ../mounts/0/table"), "rows\n");
    assert_eq!(sealed_paths(&capture), ["/data/.env", "/etc/app"]);
    assert!(!disks_hold(&capture.disks, &value));
}

#[test]
fn bad_input_is_refused() {
    let host = Host::new("truncate -s 1T huge; touch file");
    let error = |directory, profile| host.try_capture(directory, profile, None).unwrap_err();
    assert!(matches!(error("missing", ""), Error::Directory { .. }));
    assert!(matches!(error("repo/file", ""), Error::Directory { .. }));
    assert!(matches!(error("repo", ""), Error::TooLarge { path, .. } if path == Path::new("huge")));
    let mount = "workspace.exclude = ['huge']\nmount = [{ source = 'missing', target = '/data' }]";
    assert!(matches!(error("repo", mount), Error::Mount { .. }));
    assert!(matches!(
        host.try_capture("repo", "", Some("HEAD")),
        Err(Error::NoRepository { .. })
    ));
}

#[test]
fn the_digest_follows_content_and_modes_but_not_times_or_secret_values() {
    let host = Host::new(&format!(
        "echo one > file; echo API_TOKEN={} > .env",
        secret()
    ));
    let digest_after = |script: &str| {
        host.shell(script);
        host.capture("").digest
    };
    let first = digest_after("true");
    assert_eq!(
        digest_after(&format!(
            "touch -d 2001-01-01 file; echo API_TOKEN={} > .env",
            secret()
        )),
        first
    );
    assert_ne!(digest_after("chmod +x file"), first);
    assert_ne!(digest_after("chmod -x file; echo two > file"), first);
}
