//! Puts real values in place of placeholders, and keeps other credentials from their hosts.
//!
//! A real value goes only where a credential belongs: in a header for authentication, and in the
//! headers and query parameters that its credential lists. A host may store or repeat anything else
//! in a form that no scrubbing finds.

use std::sync::Arc;
use std::time::SystemTime;

use data_encoding::BASE64;
use doberman_log::Reason;
use doberman_profiles::HostName;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use memchr::memmem;

use super::echo::percent_encoded;
use super::{Credential, Echoes, MAX_VALUE_BYTES, PlaceholderSearch, names};
use crate::policy::{Denial, route};

/// Room for `Bearer`, `token` or `Token token`, but not for another credential.
const MAX_SCHEME_BYTES: usize = 16;
/// Room for the other half of a Basic login, but not for another credential.
const MAX_NAME_BYTES: usize = 32;
const MAX_MAIL_ADDRESS_BYTES: usize = 128;
/// How much longer real values may make one request.
const MAX_SWAPPED_BYTES: usize = 4 * MAX_VALUE_BYTES;
const QUERY_SEPARATORS: [char; 2] = ['&', ';'];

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
    pub fn of(host: &HostName, credentials: &'a [Credential]) -> Option<Self> {
        let own: Vec<_> = credentials
            .iter()
            .filter(|credential| credential.is_for(host))
            .collect();
        (!own.is_empty()).then_some(Self(own))
    }

    /// Looks for these credentials' placeholders in a body.
    pub fn placeholder_search(&self) -> PlaceholderSearch {
        PlaceholderSearch::new(&self.0)
    }

    /// Whether the header holds a placeholder and nothing else of note.
    pub fn is_own(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        if let Some(login) = basic_login(name, value) {
            return self.is_own_login(&login);
        }
        let text = value.to_str().unwrap_or_default().trim();
        let (scheme, token) = text.rsplit_once([' ', '=']).unwrap_or(("", text));
        scheme.len() <= MAX_SCHEME_BYTES && self.is_placeholder(token.trim_matches('"'))
    }

    fn is_own_login(&self, login: &str) -> bool {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        match (self.is_placeholder(user), self.is_placeholder(password)) {
            (true, true) => true,
            (false, true) if user.contains('@') => user.len() <= MAX_MAIL_ADDRESS_BYTES,
            (false, true) => user.len() <= MAX_NAME_BYTES,
            (true, false) => {
                let is_one_word = !password.bytes().any(|byte| byte.is_ascii_whitespace());
                is_one_word && password.len() <= MAX_NAME_BYTES
            }
            (false, false) => false,
        }
    }

    fn is_placeholder(&self, text: &str) -> bool {
        self.0
            .iter()
            .any(|credential| credential.placeholder == text)
    }

    /// The first placeholder in `text`, and where it starts.
    fn find(&self, text: &[u8]) -> Option<(usize, &'a Credential)> {
        let locate = |&credential: &&'a Credential| {
            let start = memmem::find(text, credential.placeholder.as_bytes())?;
            Some((start, credential))
        };
        self.0
            .iter()
            .filter_map(locate)
            .min_by_key(|(start, _)| *start)
    }

    /// Swaps the request's placeholders, and returns what to scrub from its response.
    pub fn swap(
        &self,
        head: &mut Parts,
        channel: Channel,
        now: SystemTime,
    ) -> Result<Arc<Echoes>, Denial> {
        self.refuse_foreign_headers(&head.headers)?;
        self.drop_foreign_cookies(&mut head.headers);
        if let Some((_, credential)) = self.find(&decoded(head.uri.path())) {
            return Err(credential.misplaced("the path, where it is never swapped"));
        }
        let mut swap = Swap {
            credentials: self,
            channel,
            now,
            swapped_bytes: 0,
            logins: Vec::new(),
        };
        swap.in_query(&mut head.uri)?;
        for (name, value) in &mut head.headers {
            swap.in_header(name, value)?;
        }
        Ok(self.echoes(&swap.logins))
    }

    fn refuse_foreign_headers(&self, headers: &HeaderMap) -> Result<(), Denial> {
        for (name, value) in headers {
            if self.is_foreign_header(name, value) {
                return Err(Denial::new(
                    Reason::ForeignCredential,
                    "a header holds another credential",
                ));
            }
        }
        Ok(())
    }

    fn is_foreign_header(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        if value.is_empty() || name == COOKIE {
            return false;
        }
        if names::looks_like_credential_header(name) {
            return !self.is_own(name, value);
        }
        let is_listed = self
            .0
            .iter()
            .any(|credential| credential.lists_header(name));
        is_listed && self.find(value.as_bytes()).is_none()
    }

    /// A cookie may be a login, but clients also return harmless ones, so refusing would break them.
    fn drop_foreign_cookies(&self, headers: &mut HeaderMap) {
        let all_own = headers
            .get_all(COOKIE)
            .iter()
            .all(|value| self.is_own(&COOKIE, value));
        if !all_own {
            headers.remove(COOKIE);
        }
    }

    fn is_credential_parameter(&self, name: &[u8]) -> bool {
        names::looks_like_credential_parameter(name)
            || self
                .0
                .iter()
                .any(|credential| credential.lists_parameter(name))
    }

    fn echoes(&self, logins: &[EncodedLogin]) -> Arc<Echoes> {
        if let ([only], []) = (&self.0[..], logins) {
            return Arc::clone(&only.echoes);
        }
        let values = self.0.iter().map(|credential| {
            (
                credential.secret.expose(),
                credential.placeholder.as_bytes(),
            )
        });
        let logins = logins
            .iter()
            .map(|login| (login.real.as_bytes(), login.guests.as_bytes()));
        Arc::new(Echoes::new(values.chain(logins)))
    }
}

/// The base64 of a Basic login, as the host gets it and as the guest sent it.
struct EncodedLogin {
    real: String,
    guests: String,
}

/// The swapping in one request.
struct Swap<'a> {
    credentials: &'a HostCredentials<'a>,
    channel: Channel,
    now: SystemTime,
    swapped_bytes: usize,
    logins: Vec<EncodedLogin>,
}

impl Swap<'_> {
    /// The only way to a real value.
    fn release<'c>(&mut self, credential: &'c Credential) -> Result<&'c [u8], Denial> {
        if self.channel == Channel::Exposed {
            return Err(Reason::InsecureCredential.into());
        }
        if credential.expires.is_some_and(|expiry| self.now >= expiry) {
            return Err(Reason::CredentialExpired.into());
        }
        let value = credential.secret.expose();
        self.swapped_bytes += value.len();
        if self.swapped_bytes > MAX_SWAPPED_BYTES {
            return Err(Denial::new(
                Reason::BadRequest,
                "it holds too many placeholders",
            ));
        }
        Ok(value)
    }

    fn in_header(&mut self, name: &HeaderName, value: &mut HeaderValue) -> Result<(), Denial> {
        let login = basic_login(name, value);
        let text = login.as_ref().map_or(value.as_bytes(), String::as_bytes);
        let Some(mut real) = self.with_real_values(name, text)? else {
            return Ok(());
        };
        if let Some(login) = login {
            if !self.logins.is_empty() {
                return Err(Denial::new(Reason::BadRequest, "it holds two logins"));
            }
            let login = EncodedLogin {
                real: BASE64.encode(&real),
                guests: BASE64.encode(login.as_bytes()),
            };
            real = format!("Basic {}", login.real).into();
            self.logins.push(login);
        }
        *value = HeaderValue::from_bytes(&real).map_err(|_| Reason::BadRequest)?;
        value.set_sensitive(true);
        Ok(())
    }

    /// The text of the header `name` with real values; none if it holds no placeholder.
    fn with_real_values(
        &mut self,
        name: &HeaderName,
        text: &[u8],
    ) -> Result<Option<Vec<u8>>, Denial> {
        let mut real = Vec::new();
        let mut rest = text;
        while let Some((start, credential)) = self.credentials.find(rest) {
            if !names::is_authentication_header(name) && !credential.lists_header(name) {
                return Err(credential.misplaced("a header that its `headers` do not list"));
            }
            real.extend_from_slice(&rest[..start]);
            real.extend_from_slice(self.release(credential)?);
            rest = &rest[start + credential.placeholder.len()..];
        }
        if rest.len() == text.len() {
            return Ok(None);
        }
        real.extend_from_slice(rest);
        Ok(Some(real))
    }

    fn in_query(&mut self, uri: &mut Uri) -> Result<(), Denial> {
        let Some(query) = uri.query() else {
            return Ok(());
        };
        let mut swapped = String::new();
        for item in query.split_inclusive(QUERY_SEPARATORS) {
            let parameter = item.trim_end_matches(QUERY_SEPARATORS);
            let separator = &item[parameter.len()..];
            let real = self.in_parameter(parameter)?;
            swapped.push_str(real.as_deref().unwrap_or(parameter));
            swapped.push_str(separator);
        }
        if swapped != query {
            let target = format!("{}?{swapped}", uri.path());
            *uri = Uri::try_from(target).map_err(|_| Reason::BadRequest)?;
        }
        Ok(())
    }

    /// `NAME=VALUE` with the real value; none if it stays as it is.
    fn in_parameter(&mut self, parameter: &str) -> Result<Option<String>, Denial> {
        let (written_name, written_value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = decoded(written_name);
        let Some((_, credential)) = self.credentials.find(&decoded(parameter)) else {
            if self.credentials.is_credential_parameter(&name) {
                return Err(Denial::new(
                    Reason::ForeignCredential,
                    "the query holds another credential",
                ));
            }
            return Ok(None);
        };
        if !credential.lists_parameter(&name) {
            return Err(credential.misplaced("a query parameter that its `parameters` do not list"));
        }
        if decoded(written_value) != credential.placeholder.as_bytes() {
            return Err(credential.misplaced("a query parameter together with other text"));
        }
        let real = percent_encoded(self.release(credential)?);
        Ok(Some(format!("{written_name}={real}")))
    }
}

fn decoded(text: &str) -> Vec<u8> {
    route::unescape(text.as_bytes(), |_| true)
}

/// The `user:password` of a Basic authorization.
fn basic_login(name: &HeaderName, value: &HeaderValue) -> Option<String> {
    if name != AUTHORIZATION {
        return None;
    }
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let login = BASE64.decode(token.trim().as_bytes()).ok()?;
    String::from_utf8(login).ok()
}
