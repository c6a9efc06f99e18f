//! Debian's `docker-registry`, on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::harness::{Ran, User, write};

pub struct Registry {
    /// `127.0.0.1:PORT`.
    pub address: String,
    child: Child,
}

impl Registry {
    /// With a `password`, it serves only the user `me`.
    pub fn start(user: &User, password: Option<&str>) -> Self {
        let auth = password.map(|password| {
            let line = Ran::of(
                user.program("htpasswd")
                    .args(["-Bbn", "-C", "4", "me", password]),
            )
            .success()
            .stdout;
            write(&user.path("htpasswd"), line);
            "auth: { htpasswd: { realm: test, path: htpasswd } }"
        });
        Self::serve(user, "", auth.unwrap_or_default())
    }

    /// One behind TLS as `registry.test`, and a profile's rule that leads there.
    pub fn secure(user: &User) -> (Self, String) {
        let made = rcgen::generate_simple_self_signed(["registry.test".to_owned()]).unwrap();
        let certificate = user.path("registry.pem");
        write(&certificate, made.cert.pem());
        write(&user.path("registry.key"), made.signing_key.serialize_pem());
        let tls = "tls: { certificate: registry.pem, key: registry.key }";
        let registry = Self::serve(user, tls, "");
        let rule = format!(
            "[[allow]]\nhost = 'registry.test'\naddress = '{}'\nca_file = {certificate:?}\n",
            registry.address
        );
        (registry, rule)
    }

    fn serve(user: &User, tls: &str, auth: &str) -> Self {
        let storage = "version: 0.1\nstorage: { filesystem: { rootdirectory: registry } }";
        let settings = format!("{storage}\nhttp: {{ addr: '127.0.0.1:0', {tls} }}\n{auth}\n");
        write(&user.path("registry.yml"), settings);
        let mut command = user.program("docker-registry");
        let mut child = command
            .args(["serve", "registry.yml"])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address = log.find_map(|line| {
            Some(
                line.split_once("listening on ")?
                    .1
                    .split(['"', ','])
                    .next()?
                    .to_owned(),
            )
        });
        std::thread::spawn(move || log.count());
        Self {
            address: address.expect("the registry did not start"),
            child,
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
