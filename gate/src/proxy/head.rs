//! Checks and tidies the head of a request or a response.

use doberman_log::Reason;
use doberman_profiles::{HostName, Protocol};
use doberman_secrets::{Refusal, Tracker};
use http::header::{
    CONNECTION, CONTENT_ENCODING, COOKIE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::connection::{Connection, WITHHELD};
use crate::judge::Subject;
use crate::policy::{Denial, route};

/// The matcher follows the smallest pieces of a value only through texts up to this long.
const BATCH_BYTES: usize = 512;
const MAX_METHOD_BYTES: usize = 32;
const USUAL_METHODS: [Method; 7] = [
    Method::GET,
    Method::POST,
    Method::HEAD,
    Method::PUT,
    Method::DELETE,
    Method::PATCH,
    Method::OPTIONS,
];

/// Scans the head. Returns it as the log may show it, and the place of the rule that allows it.
pub fn examine(connection: &Connection, head: &Parts) -> (Subject, Result<usize, Denial>) {
    let (tracker, log) = (&connection.services.tracker, &connection.services.log);
    let (method, mut subject) = (head.method.as_str(), connection.subject.clone());
    let usual = USUAL_METHODS.contains(&head.method);
    let target = head
        .uri
        .path_and_query()
        .map_or("", |target| target.as_str());
    let line = if usual {
        Ok(())
    } else {
        tracker.check(method.as_bytes())
    };
    if let Err(refusal) = line.and_then(|()| tracker.check(target.as_bytes())) {
        (if usual { method } else { WITHHELD }).clone_into(&mut subject.method);
        return (subject, Err(Denial::found_in("URL", refusal)));
    }
    subject.method = if usual {
        method.to_owned()
    } else {
        log.scrubbed(method)
    };
    subject.path = Some(log.scrubbed(head.uri.path()));
    let scanned =
        scan_fields(tracker, &head.headers).map_err(|refusal| Denial::found_in("headers", refusal));
    (subject, scanned.and_then(|()| find_rule(connection, head)))
}

/// Scans headers or trailers, several at a time since each scan has a cost of its own.
pub fn scan_fields(tracker: &Tracker, fields: &HeaderMap) -> Result<(), Refusal> {
    let mut text = Vec::with_capacity(BATCH_BYTES);
    for (name, value) in fields {
        if !text.is_empty()
            && text.len() + name.as_str().len() + value.len() + ": \n".len() > BATCH_BYTES
        {
            tracker.check(&text)?;
            text.clear();
        }
        for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"] {
            text.extend_from_slice(part);
        }
    }
    tracker.check(&text)
}

fn find_rule(connection: &Connection, head: &Parts) -> Result<usize, Denial> {
    let host = connection.host.as_ref().map_err(Clone::clone)?;
    let place = route::choose(
        connection.rules(),
        head.method.as_str(),
        head.uri.path(),
        &head.headers,
    )?;
    let bad = |detail| Err(Denial::new(Reason::BadRequest, detail));
    if head.method == Method::CONNECT {
        return bad("the gate opens no tunnels; connect to the host itself, without a proxy");
    }
    if head.method.as_str().len() > MAX_METHOD_BYTES
        || head
            .method
            .as_str()
            .eq_ignore_ascii_case(super::tcp::METHOD)
    {
        return bad("the method is not one of HTTP");
    }
    if head
        .headers
        .get_all(TRANSFER_ENCODING)
        .iter()
        .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Denial::new(
            Reason::Unscannable,
            "the only transfer coding supported is chunked",
        ));
    }
    let in_headers = head
        .headers
        .get_all(HOST)
        .iter()
        .map(|value| Authority::try_from(value.as_bytes()).ok());
    let mut named = in_headers.chain(head.uri.authority().cloned().map(Some));
    if !named.all(|authority| {
        authority.is_some_and(|authority| names(&authority, host, connection.port))
    }) {
        return Err(Denial::new(
            Reason::HostMismatch,
            "the request names another host or port",
        ));
    }
    match connection.services.rules[place].protocol {
        protocol if protocol == connection.protocol => Ok(place),
        Protocol::Http => Err(Denial::new(
            Reason::NotInProfile,
            "the rule is for plain HTTP, and this is HTTPS",
        )),
        _ => Err(Denial::new(
            Reason::NotInProfile,
            "the rule is not for plain HTTP; that needs protocol = \"http\"",
        )),
    }
}

fn names(authority: &Authority, host: &HostName, port: u16) -> bool {
    // A login before the name, or a port that is no number, is left over here.
    let Some(rest) = authority.as_str().strip_prefix(authority.host()) else {
        return false;
    };
    (rest.is_empty()
        || rest
            .strip_prefix(':')
            .is_some_and(|digits| digits.parse() == Ok(port)))
        && (authority.host() == host.as_str()
            || authority
                .host()
                .parse()
                .is_ok_and(|named: HostName| named == *host))
}

/// Removes the headers that concern only one connection.
pub fn strip_hop(headers: &mut HeaderMap) {
    let trailers = tokens(headers, &TE).any(|token| token.eq_ignore_ascii_case("trailers"));
    // The gate has acted on Content-Encoding, so the host must see it too.
    let named: Vec<HeaderName> = tokens(headers, &CONNECTION)
        .filter_map(|name| name.parse().ok())
        .filter(|name| name != CONTENT_ENCODING)
        .collect();
    for name in named.iter().chain(&[
        CONNECTION,
        TE,
        TRANSFER_ENCODING,
        UPGRADE,
        PROXY_AUTHORIZATION,
        PROXY_AUTHENTICATE,
    ]) {
        headers.remove(name);
    }
    for name in ["keep-alive", "proxy-connection", "http2-settings"] {
        headers.remove(name);
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// The items of a header that is a list.
pub fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers
        .get_all(name)
        .into_iter()
        .map(|value| value.to_str().unwrap_or("?"));
    values.flat_map(|value| value.split(',')).map(str::trim)
}

pub fn content_encoding(headers: &HeaderMap) -> String {
    let codings = tokens(headers, &CONTENT_ENCODING)
        .filter(|coding| !coding.eq_ignore_ascii_case("identity"));
    codings.collect::<Vec<_>>().join(",")
}

/// HTTP/2 may send each cookie on its own; HTTP/1.1 must not.
pub fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<&[u8]> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
