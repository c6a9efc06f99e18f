//! A default `psql` in a guest, against the host's Postgres.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::clients::image_with;
use crate::harness::{Ran, Running, User, entries, eventually, random, write};

const NOBODY: u32 = 65534;

/// A server that offers TLS and wants a password. Dropping it stops it.
pub struct Postgres {
    running: Running,
    pub port: u16,
}

impl Postgres {
    pub fn start(user: &User, password: &str) -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        write(&user.path("database/password"), password);
        write(&user.path("database/cert"), made.cert.pem());
        write(&user.path("database/key"), made.signing_key.serialize_pem());
        for directory in [user.path("."), user.path("database")] {
            fs::set_permissions(directory, fs::Permissions::from_mode(0o777)).unwrap();
        }
        let free = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = free.local_addr().unwrap().port();
        drop(free);

        let programs = entries("/usr/lib/postgresql".as_ref())
            .pop()
            .unwrap()
            .join("bin");
        let script = format!(
            "PATH={programs:?}:$PATH; cd database; initdb -U app -A scram-sha-256 --pwfile password data >&2
            install -m 600 key data/server.key; cp cert data/server.crt
            exec postgres -D data -h 127.0.0.1 -p {port} -k '' -c ssl=on"
        );
        let mut shell = user.program("sh");
        if nix::unistd::Uid::effective().is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        let server = Self {
            running: Running::of(shell.args(["-ec", &script])),
            port,
        };
        let psql = programs.join("psql");
        let url = format!("postgres://app:{password}@127.0.0.1:{port}/postgres?sslmode=require");
        let answers =
            || Ran::of(Command::new(&psql).args([&url, "-c", "select 1"])).code == Some(0);
        eventually("the server takes TLS", answers);
        server
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.running.signal(Signal::SIGINT);
        self.running.finish();
    }
}

#[test]
#[ignore = "builds an image; scripts/test-services runs it"]
fn slow_a_default_psql_works_with_its_url_unchanged_and_is_scanned() {
    let (user, password, secret) = (User::new(), random(24), random(32));
    let server = Postgres::start(&user, &password);
    let image = image_with("postgresql-client");
    let rule = format!(
        "host = 'localhost'\nport = 5432\nprotocol = 'tcp'\naddress = '127.0.0.1:{}'",
        server.port
    );
    user.profile(
        "database",
        &format!("image = '{image}'\n[[allow]]\n{rule}\nwhen_tainted = 'pass'"),
    );
    let url = format!("postgres://app:{password}@localhost:5432/postgres");
    user.write(".env", format!("DATABASE_URL={url}\nAPI_KEY={secret}\n"));
    let psql = |query: &str| {
        let script = format!(". ./.env; psql $DATABASE_URL -Atc \"{query}\"");
        user.run(&["--profile", "database", "--fail-on-block"], &script)
    };

    assert_eq!(
        psql("create table notes (text text); select 6 * 7")
            .success()
            .stdout,
        "CREATE TABLE\n42\n"
    );
    assert_eq!(user.events("egress").len(), 1);
    psql("insert into notes values ('$API_KEY')").exits(123);
    assert_eq!(user.refusals()[0]["reason"], "secret_egress");
    assert_eq!(psql("select count(*) from notes").success().stdout, "0\n");
}
