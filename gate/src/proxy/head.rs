//! Checks and tidies the head of a request or a response.

use doberman_log::Reason;
use doberman_profiles::{HostName, Protocol};
use doberman_secrets::{Refusal, Tracker};
use http::header::{
    CONNECTION, CONTENT_ENCODING, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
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
/// An entry in a `HeaderMap`.
const FIELD_OVERHEAD_BYTES: usize = 112;
const HEAD_COPIES: usize = 3;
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

/// Scans the head. Each part that holds no secret goes into `subject` as the log may show it.
pub fn scan(
    connection: &Connection,
    tracker: &Tracker,
    head: &Parts,
    subject: &mut Subject,
) -> Result<(), Denial> {
    let log = &connection.services.log;
    let in_url = |refusal| Denial::found_in("URL", refusal);
    let method = head.method.as_str();
    let is_usual = USUAL_METHODS.contains(&head.method);
    let shown_so_far = if is_usual { method } else { WITHHELD };
    shown_so_far.clone_into(&mut subject.method);
    if !is_usual {
        tracker.check(method.as_bytes()).map_err(in_url)?;
    }
    tracker.check(target(head).as_bytes()).map_err(in_url)?;
    if !is_usual {
        subject.method = log.scrubbed(method);
    }
    subject.path = Some(log.scrubbed(head.uri.path()));
    scan_fields(tracker, &head.headers).map_err(|refusal| Denial::found_in("headers", refusal))
}

/// The index of the rule that allows the request.
pub fn find_rule(connection: &Connection, head: &Parts) -> Result<usize, Denial> {
    let method = head.method.as_str();
    let host = connection.host.as_ref().map_err(Clone::clone)?;
    let rule = route::choose(connection.rules(), method, head.uri.path(), &head.headers)?;
    connection
        .services
        .remotes
        .refuse_push_beside(rule, host, head)?;
    let unknown = &connection.services.unknown_hosts;
    if unknown.rule(rule).is_some() && unknown.is_never_asked(host, head.uri.path()) {
        return Err(Reason::NotInProfile.into());
    }
    check_method(&head.method)?;
    check_transfer_coding(&head.headers)?;
    check_named_host(head, host, connection.port)?;
    check_protocol(connection.services.rule(rule).protocol, connection.protocol)?;
    Ok(rule)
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

pub fn check_method(method: &Method) -> Result<(), Denial> {
    if method == Method::CONNECT {
        let detail = "the gate opens no tunnels; connect to the host itself, without a proxy";
        return Err(Denial::new(Reason::BadRequest, detail));
    }
    let name = method.as_str();
    if name.len() > MAX_METHOD_BYTES || name.eq_ignore_ascii_case(super::tcp::METHOD) {
        return Err(Denial::new(
            Reason::BadRequest,
            "the method is not one of HTTP",
        ));
    }
    Ok(())
}

pub fn check_transfer_coding(headers: &HeaderMap) -> Result<(), Denial> {
    for coding in headers.get_all(TRANSFER_ENCODING) {
        if !coding.as_bytes().eq_ignore_ascii_case(b"chunked") {
            return Err(Denial::new(
                Reason::Unscannable,
                "the only transfer coding supported is chunked",
            ));
        }
    }
    Ok(())
}

/// The URL and each `Host` header must name the host that the guest connected to.
fn check_named_host(head: &Parts, host: &HostName, port: u16) -> Result<(), Denial> {
    let url_agrees = head
        .uri
        .authority()
        .is_none_or(|authority| names(authority, host, port));
    let header_agrees = |value: &HeaderValue| {
        Authority::try_from(value.as_bytes()).is_ok_and(|authority| names(&authority, host, port))
    };
    if url_agrees && head.headers.get_all(HOST).iter().all(header_agrees) {
        return Ok(());
    }
    Err(Denial::new(
        Reason::HostMismatch,
        "the request names another host or port",
    ))
}

fn check_protocol(allowed: Protocol, spoken: Protocol) -> Result<(), Denial> {
    if allowed == spoken {
        return Ok(());
    }
    let detail = match allowed {
        Protocol::Http => "the rule is for plain HTTP, and this is HTTPS",
        Protocol::Https | Protocol::Tcp => {
            "the rule is not for plain HTTP; that needs protocol = \"http\""
        }
    };
    Err(Denial::new(Reason::NotInProfile, detail))
}

fn names(authority: &Authority, host: &HostName, port: u16) -> bool {
    // A login before the name, or a port that is no number, is left over here.
    let Some(rest) = authority.as_str().strip_prefix(authority.host()) else {
        return false;
    };
    let is_same_port = match rest.strip_prefix(':') {
        Some(digits) => digits.parse() == Ok(port),
        None => rest.is_empty(),
    };
    let name = authority.host();
    // The guest cannot tell by which of its loopback's names a connection was made.
    let is_alias = |named: HostName| named == *host || named.is_loopback() && host.is_loopback();
    let is_same_host = name == host.as_str() || name.parse().is_ok_and(is_alias);
    is_same_port && is_same_host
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

/// The memory that a head takes: parsed, copied for a second try, and written out.
pub fn memory_bytes(headers: &HeaderMap, target_length: usize) -> usize {
    let field_bytes = |(name, value): (&HeaderName, &HeaderValue)| {
        FIELD_OVERHEAD_BYTES + name.as_str().len() + value.len()
    };
    HEAD_COPIES * (target_length + headers.iter().map(field_bytes).sum::<usize>())
}

/// The path and the query.
pub fn target(head: &Parts) -> &str {
    head.uri
        .path_and_query()
        .map_or("", |target| target.as_str())
}
