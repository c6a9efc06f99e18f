//! Decides from a request's head whether it is a call for inference.

use doberman_profiles::{Api, Rule};
use http::header::{CONNECTION, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, Method};

use super::{anthropic, gemini, malformed, not_inference, openai};
use crate::policy::{Denial, route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// It takes no body, such as the list of models.
    Lookup,
    Call(Schema),
}

/// What a call's body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schema {
    /// Anthropic's.
    Messages,
    Responses,
    Chat,
    Moderation,
    /// Text or tokens alone, as for embeddings.
    Prompt,
    Search,
    /// Gemini's.
    Contents,
    /// The same inside a `request`, as Gemini CLI sends it for a subscriber.
    WrappedContents,
}

impl Endpoint {
    /// `key_parameters` are the query parameters in which the profile expects a credential.
    pub fn of(
        api: Api,
        rule: &Rule,
        head: &Parts,
        key_parameters: &[&str],
    ) -> Result<Self, Denial> {
        if route::has_override(&head.headers) {
            return Err(not_inference("a header overrides the method or the path"));
        }
        let path = head.uri.path();
        let found = without_prefix(rule, path).find_map(|rest| find(api, &head.method, rest));
        let Some(endpoint) = found.filter(|_| is_plain(path)) else {
            return Err(not_inference(
                "the API has no inference under this method and path",
            ));
        };
        check_query(api, head.uri.query().unwrap_or_default(), key_parameters)?;
        if endpoint != Self::Lookup {
            check_content_type(&head.headers)?;
        }
        Ok(endpoint)
    }
}

fn find(api: Api, method: &Method, path: &str) -> Option<Endpoint> {
    let segments: Vec<&str> = path.split('/').collect();
    if method == Method::GET || method == Method::HEAD {
        let is_lookup = match api {
            Api::Anthropic => anthropic::is_lookup(&segments),
            Api::Openai => openai::is_lookup(&segments),
            Api::Gemini => gemini::is_lookup(&segments),
        };
        return is_lookup.then_some(Endpoint::Lookup);
    }
    let schema = match api {
        _ if method != Method::POST => None,
        Api::Anthropic => anthropic::schema(&segments),
        Api::Openai => openai::schema(&segments),
        Api::Gemini => gemini::schema(&segments),
    };
    schema.map(Endpoint::Call)
}

/// The ways to read a path as a gateway's prefix, perhaps a version, and an endpoint.
///
/// Only the first version can end a prefix, so `/v1/files/v1/messages` names no endpoint. Any other
/// prefix is one that the rule states, as in `paths = ["/v1/team/openai/**"]`.
fn without_prefix<'a>(rule: &'a Rule, path: &'a str) -> impl Iterator<Item = &'a str> {
    let patterns = rule.paths.iter();
    let stated = patterns.filter_map(|pattern| pattern.as_str().strip_suffix("**"));
    let rests = stated
        .chain(["/"])
        .filter_map(move |prefix| path.strip_prefix(prefix));
    let unversioned = rests.map(|rest| match rest.split_once('/') {
        Some((first, after)) if is_version(first) => after,
        _ => rest,
    });
    unversioned.chain(after_first_version(path))
}

fn after_first_version(mut path: &str) -> Option<&str> {
    loop {
        let (segment, rest) = path.split_once('/')?;
        if is_version(segment) {
            return Some(rest);
        }
        path = rest;
    }
}

fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v' | b'V', b'0'..=b'9', ..])
}

/// Whether every server splits the path as the gate does: no escape, parameter or dot segment.
fn is_plain(path: &str) -> bool {
    let is_plain_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte);
    let is_plain_segment =
        |segment: &str| !matches!(segment, "" | "." | "..") && segment.bytes().all(is_plain_byte);
    path.split('/').skip(1).all(is_plain_segment)
}

/// Google's servers read any field of a request from its query, and even its method.
fn check_query(api: Api, query: &str, key_parameters: &[&str]) -> Result<(), Denial> {
    let known: &[&str] = match api {
        Api::Anthropic => &anthropic::PARAMETERS,
        Api::Openai => &openai::PARAMETERS,
        Api::Gemini => &gemini::PARAMETERS,
    };
    for pair in query.split(['&', ';']).filter(|pair| !pair.is_empty()) {
        let name = pair.split_once('=').map_or(pair, |(name, _)| name);
        if !known.contains(&name) && !key_parameters.contains(&name) {
            return Err(not_inference(
                "the query has a parameter that inference does not need",
            ));
        }
    }
    Ok(())
}

/// Under another type or character set, the provider would read another request from the same bytes.
fn check_content_type(headers: &HeaderMap) -> Result<(), Denial> {
    let lower_case = |name| {
        let values = headers.get_all(name).into_iter();
        let texts: Vec<_> = values.map(|value| value.to_str().unwrap_or("?")).collect();
        texts.join(",").replace([' ', '"'], "").to_ascii_lowercase()
    };
    let is_json = matches!(
        lower_case(CONTENT_TYPE).as_str(),
        "application/json" | "application/json;charset=utf-8"
    );
    let is_for_one_hop = lower_case(CONNECTION).contains(CONTENT_TYPE.as_str());
    if !is_json || is_for_one_hop {
        return Err(malformed(
            "a model call needs Content-Type: application/json",
        ));
    }
    Ok(())
}
