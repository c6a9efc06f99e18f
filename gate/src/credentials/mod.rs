//! Credentials stay on the host; the guest holds placeholders.

mod echo;
mod swap;

use std::sync::Arc;
use std::time::SystemTime;

use doberman_log::random;
use doberman_profiles::HostPattern;
use doberman_secrets::Secret;

pub use self::echo::Echoes;
pub use self::swap::{Channel, HostCredentials};

/// A value must fit in a header.
pub const MAX_VALUE_BYTES: usize = 16 << 10;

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
    expires: Option<SystemTime>,
    echoes: Arc<Echoes>,
}

impl Credential {
    pub fn new(value: CredentialValue) -> Self {
        let placeholder = format!("doberman-placeholder-{}", random::hex(8));
        let echoes = Echoes::new([(value.secret.expose(), placeholder.as_bytes())]);
        Self {
            echoes: Arc::new(echoes),
            placeholder,
            secret: value.secret,
            hosts: value.hosts,
            expires: value.expires,
        }
    }
}
