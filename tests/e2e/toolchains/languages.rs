//! Go, Maven, Gradle and Bundler: the real clients, against mirrors on loopback that the host's settings name.

use std::fs;
use std::sync::LazyLock;

use super::write_sealed_env;
use crate::clients::site::{Response, Site};
use crate::harness::{Ran, User, in_repository, random, write};
use crate::setup::{layer, patched_files};

/// Built once into the shared store, and named after the list.
static IMAGE: LazyLock<String> = LazyLock::new(|| {
    const PACKAGES: &str = "golang-go,maven,gradle,default-jdk-headless,ruby-bundler";
    crate::clients::image_with(PACKAGES)
});

/// A user with a secret, and a mirror of the packages that `packages.sh` makes.
struct Company {
    user: User,
    mirror: Site,
    password: String,
}

impl Company {
    /// `make` is the language whose package the mirror gets.
    fn new(make: &str, needs_login: bool) -> Self {
        let (user, password) = (User::new(), random(32));
        user.profile("company", &format!("extends = 'dev'\nimage = '{}'", *IMAGE));
        let script = format!(
            "cd /workspace/output; set -- {make}; {}",
            include_str!("packages.sh")
        );
        user.run(&["--image", &IMAGE, "--output", "mirror"], &script)
            .success();
        write_sealed_env(&user);

        let files = user.path("mirror");
        let login = data_encoding::BASE64.encode(format!("me:{password}").as_bytes());
        let mirror = Site::plain(move |request| {
            if needs_login && request.header("authorization") != format!("Basic {login}") {
                return Response::new(401, "").with("www-authenticate: Basic realm=\"mirror\"");
            }
            match fs::read(files.join(&request.path[1..])) {
                Ok(bytes) if request.method == "HEAD" => Response::new(200, bytes).without_body(),
                Ok(bytes) => Response::new(200, bytes),
                Err(_) => Response::new(404, ""),
            }
        });
        Self {
            user,
            mirror,
            password,
        }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.mirror.port)
    }

    fn setting(&self, name: &str, text: &str) {
        write(&self.user.path("home").join(name), text);
    }

    /// Runs a script with one registry open, and checks that nothing was refused and that the login stayed out.
    fn run(&self, registry: &str, flags: &[&str], script: &str) -> String {
        let open = format!("registries = ['{registry}']");
        self.user.profile(
            "one",
            &format!("extends = 'company'\n{open}\n[setup]\n{open}"),
        );
        let shown = format!(
            "set -e; {script}; env >&2; cat ~/.m2/*.xml ~/.bundle/config ~/.gemrc >&2 || true"
        );
        let mut command = self
            .user
            .run_command(&[&["-p", "one"], flags].concat(), &shown);
        command.env("XDG_DATA_HOME", crate::harness::shared_data());
        let ran = Ran::of(command.env("HOME", self.user.path("home"))).success();
        assert!(!ran.stderr.contains(&self.password));
        assert!(
            self.user.refusals().is_empty(),
            "{:?}",
            self.user.refusals()
        );
        ran.stdout
    }

    /// Writes the lock file, installs from it after a secret was read, and then has set-up do that.
    fn check_locked(&self, registry: &str, [lock, install, test]: [&str; 3]) {
        self.run(registry, &["--no-setup"], lock);
        self.user.doberman(&["apply", "--yes"]).success();
        self.run(
            registry,
            &["--no-setup"],
            &format!("cat .env >/dev/null; {install}"),
        );
        assert!(!self.user.events("egress").is_empty());
        assert_eq!(patched_files(&self.user), [""; 0]);
        assert_eq!(self.run(registry, &[], test), "pebble\n");
        assert_eq!(layer(&self.user)["is_reused"], false);
        assert!(self.user.events("egress").is_empty());
    }

    fn with_maven_mirror() -> Self {
        let company = Self::new("maven", true);
        let (url, password) = (company.url(), &company.password);
        let settings = format!(
            "<settings>\
             <mirrors><mirror><id>work</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror></mirrors>\
             <servers><server><id>work</id><username>me</username><password>{password}</password></server></servers>\
             </settings>"
        );
        company.setting(".m2/settings.xml", &settings);
        company
    }
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_go() {
    // Go sends no login without TLS.
    let company = Company::new("go", false);
    let settings = format!("GOPROXY={},direct\nGOSUMDB=off\n", company.url());
    write(&company.user.path("config/go/env"), settings);
    company
        .user
        .write(
            "go.mod",
            "module app\ngo 1.21\nrequire example.com/pebble v1.0.0\n",
        )
        .write(
            "main.go",
            "package main\nimport _ \"example.com/pebble\"\nfunc main() {}\n",
        );
    let test = "basename $(go list -f '{{.ImportPath}}' example.com/pebble)";
    company.check_locked("go", ["go mod tidy", "go mod download", test]);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_bundler() {
    let company = Company::new("bundler", true);
    let url = company
        .url()
        .replace("://", &format!("://me:{}@", company.password));
    company.setting(
        ".bundle/config",
        &format!("---\nBUNDLE_MIRROR__ALL: \"{url}\"\n"),
    );
    company
        .user
        .write("Gemfile", "source 'https://gems.test'\ngem 'pebble'\n");
    let install = "BUNDLE_FROZEN=true bundle install; gem install pebble; pebble";
    let commands = ["bundle lock", install, "bundle exec pebble"];
    company.check_locked("bundler", commands);
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_maven() {
    let company = Company::with_maven_mirror();
    // A parent is fetched with no plugin.
    let pom = "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>\
        <parent><groupId>rocks</groupId><artifactId>parent</artifactId><version>1.0</version></parent></project>";
    company.user.write("pom.xml", pom);
    for taint in ["", "cat .env >/dev/null;"] {
        let script = format!(
            "{taint} mvn --batch-mode validate >&2; ls ~/.m2/repository/rocks/parent/1.0/*.pom"
        );
        assert!(
            company
                .run("maven", &[], &script)
                .ends_with("parent-1.0.pom\n")
        );
    }
}

#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_gradle() {
    let company = Company::with_maven_mirror();
    let build = "repositories { mavenCentral() }\nconfigurations { rocks }\ndependencies { rocks 'rocks:pebble:1.0' }\n\
        task fetch { doLast { println configurations.rocks.singleFile.name } }\n";
    company.user.write("build.gradle", build);
    for taint in ["", "cat .env >/dev/null;"] {
        let script = format!("{taint} gradle --quiet --no-daemon fetch");
        assert!(
            company
                .run("gradle", &[], &script)
                .ends_with("pebble-1.0.jar\n")
        );
    }
}

/// These registries are out of the tests' reach, so only the answers are checked.
#[test]
#[ignore = "takes minutes; scripts/test-toolchains runs it"]
fn slow_each_client_of_an_image_tells_its_default() {
    let user = User::new();
    let script = fs::read(in_repository("launcher/session/src/registries/ask.sh"));
    user.write("ask.sh", script.unwrap());
    for (client, keys) in [
        ("go", &["language go", "GOPROXY https://", "GOSUMDB "][..]),
        ("maven", &["language java", "central https://"]),
        ("gradle", &["central https://", "plugins https://"]),
        (
            "bundler",
            &["language ruby", "source https://", "index https://"],
        ),
    ] {
        let ran = user.run(&["--image", &IMAGE], &format!("sh ask.sh {client}"));
        assert!(keys.iter().all(|key| ran.stdout.contains(key)), "{ran:?}");
    }
}
