//! What a workload starts with: its variables, and the files that make its tools trust the gate.
//!
//! Nothing of the host's own environment is among them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use doberman_protocol::{BUNDLE, CERTIFICATE, File, HOME, Identity, Placement};
use sha1::{Digest, Sha1};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OTHER_BUNDLES: [&str; 3] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// For clients that bring their own list of authorities.
const CERTIFICATE_VARIABLES: [&str; 11] = [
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
/// Images point these at their own root, which is read-only here.
const CACHES: [(&str, &str); 2] = [("CARGO_HOME", ".cargo"), ("GOPATH", "go")];

/// The image's variables, then doberman's, then the `granted` ones.
pub fn variables(
    image: &[(String, String)],
    identity: Identity,
    granted: impl IntoIterator<Item = (String, String)>,
) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let mut set =
        |name: &str, value: &str| drop(variables.insert(name.to_owned(), value.to_owned()));
    set("PATH", DEFAULT_PATH);
    set("LANG", "C.UTF-8");
    for (name, value) in image {
        let cache = CACHES
            .iter()
            .find(|(cache, _)| cache == name && identity == Identity::Unprivileged);
        set(
            name,
            &cache.map_or_else(
                || value.clone(),
                |(_, directory)| format!("{HOME}/{directory}"),
            ),
        );
    }
    if identity == Identity::Root {
        set("HOME", "/root");
        set("USER", "root");
    } else {
        set("HOME", HOME);
        set("USER", "sandbox");
        // Builds unpack and run programs in their temporary directory; /tmp is small and noexec.
        set("TMPDIR", &format!("{HOME}/.tmp"));
    }
    for name in CERTIFICATE_VARIABLES {
        set(name, CERTIFICATE);
    }
    variables.extend(granted);
    variables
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
fn java_store(pem: &str) -> Vec<u8> {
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
