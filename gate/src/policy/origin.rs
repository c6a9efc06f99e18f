//! Who may use a published port: the user, and the pages that the session's own ports have served.
//!
//! Any web page can make a browser call the loopback. It cannot hide where it came from, or choose the `Host`.

use doberman_log::Reason;
use doberman_profiles::HostName;
use http::header::{HOST, ORIGIN, REFERER};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Uri};

use super::Denial;

const FETCH_SITE: &str = "sec-fetch-site";
const HTTP_PORT: u16 = 80;

/// `port` is the one that was called, and `published` are all of the session's.
pub fn check(headers: &HeaderMap, port: u16, published: &[u16]) -> Result<(), Denial> {
    check_host(headers, port)?;
    check_page(headers, published)?;
    check_service_worker(headers)
}

/// A page whose own name has come to lead to the loopback still sends that name.
fn check_host(headers: &HeaderMap, port: u16) -> Result<(), Denial> {
    let is_own = |value: &HeaderValue| {
        Authority::try_from(value.as_bytes()).is_ok_and(|named| is_loopback_at(&named, &[port]))
    };
    if headers.contains_key(HOST) && headers.get_all(HOST).iter().all(is_own) {
        return Ok(());
    }
    Err(Denial::new(
        Reason::HostMismatch,
        "a published port answers only as localhost, with its own port",
    ))
}

fn check_page(headers: &HeaderMap, published: &[u16]) -> Result<(), Denial> {
    let site = headers.get(FETCH_SITE).map(HeaderValue::as_bytes);
    let is_same_origin = site == Some(b"same-origin");
    // A page that withholds its address sends this even to its own server.
    let is_withheld = |value: &&HeaderValue| is_same_origin && *value == "null";
    let pages = [ORIGIN, REFERER].into_iter();
    let pages = pages.flat_map(|name| headers.get_all(name));
    let pages: Vec<_> = pages.filter(|page| !is_withheld(page)).collect();

    let is_allowed = if pages.is_empty() {
        // "none" is an address that the user has opened. Clients other than browsers say nothing.
        is_same_origin || matches!(site, None | Some(b"none"))
    } else {
        pages.iter().all(|page| is_own_page(page, published))
    };
    if is_allowed {
        return Ok(());
    }
    Err(Denial::new(
        Reason::ForeignOrigin,
        "another page sent this request; type the address yourself",
    ))
}

/// A service worker would go on answering for this port after the session, whoever serves it then.
fn check_service_worker(headers: &HeaderMap) -> Result<(), Denial> {
    if !headers.contains_key("service-worker") {
        return Ok(());
    }
    Err(Denial::new(
        Reason::BadRequest,
        "a service worker would outlast the session in the browser",
    ))
}

fn is_own_page(address: &HeaderValue, published: &[u16]) -> bool {
    let Ok(url) = Uri::try_from(address.as_bytes()) else {
        return false;
    };
    let is_published = |named| is_loopback_at(named, published);
    url.scheme_str() == Some("http") && url.authority().is_some_and(is_published)
}

fn is_loopback_at(named: &Authority, ports: &[u16]) -> bool {
    let host = named.host().parse::<HostName>();
    let port = named.port_u16().unwrap_or(HTTP_PORT);
    let has_login = named.as_str().contains('@');
    host.is_ok_and(|host| host.is_loopback()) && ports.contains(&port) && !has_login
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(head: &str) -> Option<Reason> {
        let mut headers = HeaderMap::new();
        for (name, value) in head.split(", ").filter_map(|field| field.split_once(": ")) {
            headers.append(
                name.parse::<http::HeaderName>().unwrap(),
                value.parse().unwrap(),
            );
        }
        let checked = check(&headers, 3000, &[3000, 4000]);
        checked.err().map(|denial| denial.reason)
    }

    #[test]
    fn only_a_name_of_the_loopback_with_this_port_is_answered() {
        for host in "localhost LOCALHOST 127.0.0.1 [::1] app.localhost".split(' ') {
            assert_eq!(reason(&format!("host: {host}:3000")), None, "{host}");
        }
        let foreign = "rebound.test:3000 localhost.rebound.test:3000 localhost:4000 localhost 0.0.0.0:3000 \
            rebound.test@localhost:3000";
        for host in foreign.split_whitespace() {
            let refused = reason(&format!("host: {host}"));
            assert_eq!(refused, Some(Reason::HostMismatch), "{host}");
        }
        for head in ["", "host: localhost:3000, host: rebound.test:3000"] {
            assert_eq!(reason(head), Some(Reason::HostMismatch), "{head}");
        }
    }

    #[test]
    fn only_the_user_and_the_sessions_own_pages_may_call() {
        let from = |rest| reason(&format!("host: localhost:3000, {rest}"));
        for own in [
            "sec-fetch-site: none",
            "sec-fetch-site: same-origin, origin: null",
            "origin: http://localhost:3000",
            "sec-fetch-site: same-site, origin: http://localhost:4000",
            "sec-fetch-site: cross-site, referer: http://127.0.0.1:4000/page?a=b",
        ] {
            assert_eq!(from(own), None, "{own}");
        }
        for foreign in [
            "origin: https://other.test",
            "origin: null",
            "origin: http://localhost:5000",
            "origin: http://localhost:3000.other.test",
            "origin: http://localhost:3000, origin: http://other.test",
            "referer: http://other.test/http://localhost:3000",
            "sec-fetch-site: cross-site",
            "sec-fetch-site: same-site",
            "sec-fetch-site: cross-site, origin: null",
        ] {
            assert_eq!(from(foreign), Some(Reason::ForeignOrigin), "{foreign}");
        }
        assert_eq!(from("service-worker: script"), Some(Reason::BadRequest));
    }
}
