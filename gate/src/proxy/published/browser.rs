//! The headers that keep a browser from carrying a guest's data further, as far as headers can.

use std::fmt::Write as _;

use http::header::{ALT_SVC, CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_DNS_PREFETCH_CONTROL};
use http::{HeaderMap, HeaderValue};

use super::PublishedPorts;
use crate::proxy::head;

/// The names under which one of the session's pages may call another of its ports.
const LOOPBACK: [&str; 2] = ["localhost", "127.0.0.1"];

pub fn confine(response: &mut HeaderMap, ports: &PublishedPorts) {
    let policy = ports.settings.csp.clone();
    let policy = policy.unwrap_or_else(|| own_policy(&ports.host_ports()));
    if !policy.is_empty() {
        let policy = HeaderValue::try_from(policy).expect("it is printable ASCII");
        // A browser enforces each policy that it gets, so the guest's own can only narrow this one.
        response.append(CONTENT_SECURITY_POLICY, policy);
        response.insert(X_DNS_PREFETCH_CONTROL, HeaderValue::from_static("off"));
    }
    // What a browser keeps without asking again would outlast the session, and answer for the port's next user.
    if !head::tokens(response, &CACHE_CONTROL).any(|token| token == "no-store") {
        response.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    }
    response.remove(ALT_SVC);
}

/// A page may run what it likes, since dev servers need that, and may reach only the session's own ports.
fn own_policy(host_ports: &[u16]) -> String {
    let mut pages = "'self'".to_owned();
    let mut sockets = String::new();
    for port in host_ports {
        for host in LOOPBACK {
            let _ = write!(pages, " http://{host}:{port}");
            let _ = write!(sockets, " ws://{host}:{port}");
        }
    }
    format!(
        "default-src {pages}{sockets} 'unsafe-inline' 'unsafe-eval' data: blob:; \
         form-action {pages}; frame-ancestors {pages}"
    )
}
