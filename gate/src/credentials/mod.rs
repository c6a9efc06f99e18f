//! Credentials stay on the host; the guest holds placeholders.

mod echo;
mod names;
mod search;
mod swap;

use std::sync::Arc;
use std::time::SystemTime;

use doberman_log::{Reason, random};
use doberman_profiles::{HostName, HostPattern};
use doberman_secrets::Secret;
use http::HeaderName;

pub use self::echo::Echoes;
pub use self::search::PlaceholderSearch;
pub use self::swap::{Channel, HostCredentials};
use crate::policy::Denial;

/// A value must fit in a header.
pub const MAX_VALUE_BYTES: usize = 16 << 10;

const PLACEHOLDER_PREFIX: &str = "doberman-placeholder-";
const PLACEHOLDER_RANDOM_BYTES: usize = 8;
const PLACEHOLDER_BYTES: usize = PLACEHOLDER_PREFIX.len() + 2 * PLACEHOLDER_RANDOM_BYTES;

/// A real value, and where the gate may send it. The gate does not know where it came from.
pub struct CredentialValue {
    /// Its name is the guest's variable.
    pub secret: Secret,
    pub hosts: Vec<HostPattern>,
    /// The headers that may carry it beside the usual ones for authentication.
    pub headers: Vec<String>,
    /// The query parameters that may carry it.
    pub parameters: Vec<String>,
    /// By the wall clock, which goes on while the host sleeps.
    pub expires: Option<SystemTime>,
}

pub struct Credential {
    pub secret: Secret,
    pub placeholder: String,
    hosts: Vec<HostPattern>,
    headers: Vec<String>,
    parameters: Vec<String>,
    expires: Option<SystemTime>,
    echoes: Arc<Echoes>,
}

impl Credential {
    pub fn new(value: CredentialValue) -> Self {
        let placeholder = format!(
            "{PLACEHOLDER_PREFIX}{}",
            random::hex(PLACEHOLDER_RANDOM_BYTES)
        );
        let echoes = Echoes::new([(value.secret.expose(), placeholder.as_bytes())]);
        Self {
            echoes: Arc::new(echoes),
            placeholder,
            secret: value.secret,
            hosts: value.hosts,
            headers: value.headers,
            parameters: value.parameters,
            expires: value.expires,
        }
    }

    fn is_for(&self, host: &HostName) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }

    fn lists_header(&self, name: &HeaderName) -> bool {
        self.headers
            .iter()
            .any(|listed| listed.eq_ignore_ascii_case(name.as_str()))
    }

    fn lists_parameter(&self, name: &[u8]) -> bool {
        self.parameters
            .iter()
            .any(|listed| listed.as_bytes() == name)
    }

    fn misplaced(&self, location: &str) -> Denial {
        misplaced(self.secret.name(), location)
    }
}

fn misplaced(variable: &str, location: &str) -> Denial {
    let detail = format!("the placeholder of {variable} is in {location}");
    Denial::new(Reason::MisplacedCredential, detail)
}
