//! What a workload starts with: its variables, and the files that make its tools trust the gate.
//!
//! Nothing of the host's own environment is among them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use doberman_protocol::{
    BUNDLE, CERTIFICATE, File, HOME, Mode, PATH_COPY, PODMAN_SOCKET, Placement,
};
use sha1::{Digest, Sha1};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OTHER_BUNDLES: [&str; 3] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// For clients that bring their own list of authorities.
pub const CERTIFICATE_VARIABLES: [&str; 11] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
/// The image is read-only, so each client installs in the home, whatever the image says.
const INSTALL_PLACES: [(&str, &str); 5] = [
    ("CARGO_HOME", ".cargo"),
    ("GEM_HOME", ".gem"),
    ("GOPATH", "go"),
    ("NPM_CONFIG_PREFIX", ".local"),
    ("PNPM_HOME", ".local/share/pnpm"),
];
/// Where the programs go that they, pip and uv install.
const PROGRAM_PLACES: [&str; 5] = [
    ".local/bin",
    ".cargo/bin",
    "go/bin",
    ".gem/bin",
    ".local/share/pnpm",
];
/// The one that detected set-up makes.
pub const VIRTUALENV: &str = "/workspace/source/.venv";

/// The image's variables, then doberman's, then the `granted` ones.
pub fn variables(
    image: &[(String, String)],
    mode: Mode,
    virtualenv: Option<&str>,
    granted: impl IntoIterator<Item = (String, String)>,
) -> BTreeMap<String, String> {
    let mut variables = Variables::default();
    variables.set("PATH", DEFAULT_PATH);
    variables.set("LANG", "C.UTF-8");
    variables.0.extend(image.iter().cloned());
    match mode {
        Mode::ImageBuild => {
            variables.set("HOME", "/root");
            variables.set("USER", "root");
        }
        Mode::Privileged { is_root: true, .. } => {
            variables.move_into_home();
            variables.set("USER", "root");
            // Services inherit it, and run as users of their own.
            variables.set("TMPDIR", "/var/tmp");
            variables.set("DEBIAN_FRONTEND", "noninteractive");
        }
        Mode::Privileged { is_root: false, .. } => {
            variables.move_into_home();
            // Podman then asks the guest's engine, as Docker's client does.
            variables.set("CONTAINER_HOST", format!("unix://{PODMAN_SOCKET}"));
        }
        Mode::Unprivileged => variables.move_into_home(),
    }
    if mode.has_containers() {
        // Its reaper would need a rule for one more registry, and every container ends with the guest anyway.
        variables.set("TESTCONTAINERS_RYUK_DISABLED", "true");
    }
    if let Some(virtualenv) = virtualenv {
        variables.set("VIRTUAL_ENV", virtualenv);
        variables.put_first_on_path(&format!("{virtualenv}/bin"));
    }
    for name in CERTIFICATE_VARIABLES {
        variables.set(name, CERTIFICATE);
    }
    variables.0.extend(granted);
    variables.set(PATH_COPY, variables.get("PATH"));
    variables.0
}

#[derive(Default)]
struct Variables(BTreeMap<String, String>);

impl Variables {
    fn get(&self, name: &str) -> String {
        self.0.get(name).cloned().unwrap_or_default()
    }

    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_owned(), value.into());
    }

    fn put_first_on_path(&mut self, directory: &str) {
        self.set("PATH", format!("{directory}:{}", self.get("PATH")));
    }

    fn move_into_home(&mut self) {
        self.set("HOME", HOME);
        self.set("USER", "sandbox");
        // Builds unpack and run programs in their temporary directory; /tmp is small and noexec.
        self.set("TMPDIR", format!("{HOME}/.tmp"));
        if self.0.contains_key("GEM_HOME") {
            // The image's own gems are still found. A final colon stands for Ruby's usual places.
            let gems = format!("{}:{}", self.get("GEM_HOME"), self.get("GEM_PATH"));
            self.set("GEM_PATH", gems);
        }
        for (name, directory) in INSTALL_PLACES {
            self.set(name, format!("{HOME}/{directory}"));
        }
        for directory in PROGRAM_PLACES.iter().rev() {
            self.put_first_on_path(&format!("{HOME}/{directory}"));
        }
        // Debian's pip would refuse to install in the home, to protect a system that it cannot harm here.
        self.set("PIP_BREAK_SYSTEM_PACKAGES", "1");
        // No hard link leads from the home's caches to the workspace.
        self.set("UV_LINK_MODE", "copy");
    }
}

/// The files that put the session's certificate where clients look for authorities.
pub fn trust_files(pem: &str, image: &[(String, String)]) -> Vec<File> {
    let file = |path: &str, content: &[u8], placement| File {
        path: path.to_owned(),
        content: content.to_vec(),
        placement,
    };
    let java_home = image
        .iter()
        .filter(|(name, _)| name == "JAVA_HOME")
        .map(|(_, home)| home);
    let own_stores = java_home.flat_map(|home| {
        ["", "/jre"].map(|runtime| format!("{home}{runtime}/lib/security/cacerts"))
    });
    let store = java_store(pem);

    let mut files =
        Vec::from([BUNDLE, CERTIFICATE].map(|path| file(path, pem.as_bytes(), Placement::Always)));
    files.extend(OTHER_BUNDLES.map(|path| file(path, pem.as_bytes(), Placement::Replace)));
    files.extend(
        JAVA_STORES
            .map(str::to_owned)
            .into_iter()
            .chain(own_stores)
            .map(|path| file(&path, &store, Placement::Replace)),
    );
    files
}

/// One trusted certificate in Java's JKS format, under the password that every JDK ships with.
pub fn java_store(pem: &str) -> Vec<u8> {
    let base64: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let certificate = data_encoding::BASE64
        .decode(base64.as_bytes())
        .unwrap_or_default();
    let created = SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs() * 1000);
    let length = u32::try_from(certificate.len()).unwrap_or_default();
    // The magic number, the version, one entry, and that entry's kind.
    let header = [0xfeed_feed_u32, 2, 1, 2].map(u32::to_be_bytes).concat();
    let store = [
        &header[..],
        b"\0\x08doberman",
        &created.to_be_bytes(),
        b"\0\x05X.509",
        &length.to_be_bytes(),
        &certificate,
    ]
    .concat();
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let checksum = Sha1::new()
        .chain_update(password)
        .chain_update("Mighty Aphrodite")
        .chain_update(&store)
        .finalize();
    [store, checksum.to_vec()].concat()
}
