//! Puts real values in place of placeholders, and keeps other credentials from their hosts.

use std::sync::Arc;
use std::time::SystemTime;

use data_encoding::BASE64;
use doberman_log::Reason;
use doberman_profiles::HostName;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::{Credential, Echoes};
use crate::policy::{Denial, route};

/// How the names of headers and query parameters that carry credentials end, without `-` and `_`.
const HEADER_ENDINGS: &[&str] = &[
    "authorization",
    "auth",
    "token",
    "secret",
    "password",
    "apikey",
    "authkey",
    "accesskey",
    "subscriptionkey",
];
const PARAMETER_ENDINGS: &[&str] = &[
    "accesstoken",
    "privatetoken",
    "authtoken",
    "clientsecret",
    "apikey",
];
const PARAMETER_NAMES: &[&str] = &["key", "token"];

/// Whether others can read what goes to the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Private,
    Exposed,
}

/// The credentials of one host.
pub struct HostCredentials<'a>(Vec<&'a Credential>);

impl<'a> HostCredentials<'a> {
    /// None if the profile gives this host no credential.
    pub fn to(host: &HostName, credentials: &'a [Credential]) -> Option<Self> {
        let own = credentials
            .iter()
            .filter(|credential| credential.hosts.iter().any(|hosts| hosts.matches(host)));
        Some(Self(own.collect())).filter(|offer| !offer.0.is_empty())
    }

    /// Whether this is a credential header that holds a placeholder and nothing else of note.
    pub fn is_own(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let is_placeholder = |text: &str| {
            self.0
                .iter()
                .any(|credential| credential.placeholder == text)
        };
        let is_word =
            |text: &str| text.len() <= 32 && !text.bytes().any(|byte| byte.is_ascii_whitespace());
        if let Some(pair) = basic(name, value) {
            let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
            let is_account = user.len() <= 32 || user.len() <= 128 && user.contains('@');
            return is_placeholder(password) && (is_account || is_placeholder(user))
                || is_placeholder(user) && is_word(password);
        }
        let text = value.to_str().unwrap_or_default().trim();
        let (scheme, rest) = text.rsplit_once([' ', '=']).unwrap_or(("", text));
        scheme.len() <= 16 && is_placeholder(rest.trim_matches('"'))
    }

    /// Swaps the request's placeholders, and returns what to scrub from its response.
    pub fn swap(
        &self,
        head: &mut Parts,
        channel: Channel,
        now: SystemTime,
    ) -> Result<Arc<Echoes>, Denial> {
        self.refuse_others(head)?;
        let mut encoded = Vec::new();
        for (name, value) in &mut head.headers {
            let pair = basic(name, value);
            let Some(text) = pair.as_deref().or(value.to_str().ok()) else {
                continue;
            };
            let Some(mut real) = self.fill(text, channel, now)? else {
                continue;
            };
            if let Some(pair) = &pair {
                let token = BASE64.encode(&real);
                real = format!("Basic {token}").into();
                encoded.push((token, BASE64.encode(pair.as_bytes())));
            }
            *value = HeaderValue::from_bytes(&real).map_err(|_| Reason::BadRequest)?;
            value.set_sensitive(true);
        }
        if let ([only], []) = (&self.0[..], &encoded[..]) {
            return Ok(Arc::clone(&only.echoes));
        }
        let plain = self.0.iter().map(|credential| {
            (
                credential.secret.expose(),
                credential.placeholder.as_bytes(),
            )
        });
        Ok(Arc::new(Echoes::new(
            plain.chain(
                encoded
                    .iter()
                    .map(|(real, seen)| (real.as_bytes(), seen.as_bytes())),
            ),
        )))
    }

    /// `text` with real values; none if it holds no placeholder.
    fn fill(
        &self,
        text: &str,
        channel: Channel,
        now: SystemTime,
    ) -> Result<Option<Vec<u8>>, Denial> {
        let (mut rest, mut real) = (text, Vec::new());
        let next = |rest: &str| {
            let found = self
                .0
                .iter()
                .filter_map(|credential| Some((rest.find(&credential.placeholder)?, *credential)));
            found.min_by_key(|(start, _)| *start)
        };
        while let Some((start, credential)) = next(rest) {
            if channel == Channel::Exposed {
                return Err(Reason::InsecureCredential.into());
            }
            if credential.expires.is_some_and(|expiry| now >= expiry) {
                return Err(Reason::CredentialExpired.into());
            }
            if real.len() > 2 * super::MAX_VALUE_BYTES {
                return Err(Denial::new(
                    Reason::BadRequest,
                    "a header holds too many placeholders",
                ));
            }
            real.extend_from_slice(&rest.as_bytes()[..start]);
            real.extend_from_slice(credential.secret.expose());
            rest = &rest[start + credential.placeholder.len()..];
        }
        Ok((rest.len() < text.len()).then(|| [&real, rest.as_bytes()].concat()))
    }

    fn refuse_others(&self, head: &mut Parts) -> Result<(), Denial> {
        let is_credential = |name: &HeaderName| {
            let name = squeezed(name.as_str().as_bytes());
            HEADER_ENDINGS.iter().any(|ending| name.ends_with(ending))
        };
        if head.headers.iter().any(|(name, value)| {
            is_credential(name) && !value.is_empty() && !self.is_own(name, value)
        }) {
            return Err(Denial::new(
                Reason::ForeignCredential,
                "a header holds another credential",
            ));
        }
        let is_foreign = |parameter: &str| {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let name = squeezed(&route::unescape(name.as_bytes(), |_| true));
            (PARAMETER_NAMES.contains(&name.as_str())
                || PARAMETER_ENDINGS
                    .iter()
                    .any(|ending| name.ends_with(ending)))
                && self
                    .0
                    .iter()
                    .all(|credential| credential.placeholder != value)
        };
        if head
            .uri
            .query()
            .is_some_and(|query| query.split(['&', ';']).any(is_foreign))
        {
            return Err(Denial::new(
                Reason::ForeignCredential,
                "the query holds another credential",
            ));
        }
        // A cookie may be a login, but clients also return harmless ones, so refusing would break them.
        if head
            .headers
            .get_all(COOKIE)
            .iter()
            .any(|value| !self.is_own(&COOKIE, value))
        {
            head.headers.remove(COOKIE);
        }
        Ok(())
    }
}

/// The `user:password` of a Basic authorization.
fn basic(name: &HeaderName, value: &HeaderValue) -> Option<String> {
    let (scheme, token) = value
        .to_str()
        .ok()
        .filter(|_| name == AUTHORIZATION)?
        .split_once(' ')?;
    let token = scheme
        .eq_ignore_ascii_case("basic")
        .then_some(token.trim())?;
    String::from_utf8(BASE64.decode(token.as_bytes()).ok()?).ok()
}

fn squeezed(name: &[u8]) -> String {
    name.iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}
