//! What counts as a plain download under `when_tainted = "fetch"`.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};

/// Enough for the signed URLs that package hosts redirect to.
const MAX_URL_BYTES: usize = 1024;
/// pip's `User-Agent` alone is some 600 bytes of JSON.
const MAX_HEADER_BYTES: usize = 2048;

const WELL_KNOWN: &[&str] = &[
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "connection",
    "content-length",
    "content-type",
    "host",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "keep-alive",
    "pragma",
    "range",
    "referer",
    "te",
    "user-agent",
    // cargo, git and Node's fetch
    "cargo-protocol",
    "git-protocol",
    "sec-fetch-mode",
    // npm
    "npm-auth-type",
    "npm-command",
    "npm-in-ci",
    "npm-scope",
    "npm-session",
    "pacote-integrity",
    "pacote-pkg-id",
    "pacote-req-type",
    "pacote-version",
    // Bundler, to a mirror
    "x-gemfile-source",
    // Maven before 3.9
    "cache-store",
    "expires",
    // An offer to switch to HTTP/2, which the gate drops.
    "http2-settings",
    "upgrade",
];

/// Why a request with this head and no body is more than a download, if it is.
///
/// `is_credential` picks out headers that hold nothing but the profile's own credential.
pub fn excess(
    head: &Parts,
    is_credential: impl Fn(&HeaderName, &HeaderValue) -> bool,
) -> Option<&'static str> {
    let headers = || {
        head.headers
            .iter()
            .filter(|(name, value)| !is_credential(name, value))
    };
    if head.method != Method::GET && head.method != Method::HEAD {
        Some("only GET and HEAD count as downloads")
    } else if head
        .uri
        .path_and_query()
        .is_some_and(|url| url.as_str().len() > MAX_URL_BYTES)
    {
        Some("the URL is too long for a download")
    } else if headers().any(|(name, _)| !WELL_KNOWN.contains(&name.as_str())) {
        Some("it has a header that downloads do not need")
    } else if headers()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum::<usize>()
        > MAX_HEADER_BYTES
    {
        Some("its headers are too long for a download")
    } else {
        None
    }
}
