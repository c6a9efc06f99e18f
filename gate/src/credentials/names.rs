//! The names of headers and query parameters that carry credentials.
//!
//! A guest chooses its names. So a real value goes only under a name that is listed whole, while a
//! foreign credential is refused under any name that looks the part.

use http::HeaderName;

/// Headers that hosts treat as secret, and that take a real value without being listed in a profile.
const AUTHENTICATION_HEADERS: &[&str] = &[
    "api-key",
    "apikey",
    "authorization",
    "circle-token",
    "dd-api-key",
    "deploy-token",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-nuget-apikey",
    "x-vault-token",
];

/// These are compared in lower case, without `-` and `_`.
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

pub fn is_authentication_header(name: &HeaderName) -> bool {
    AUTHENTICATION_HEADERS.contains(&name.as_str())
}

pub fn looks_like_credential_header(name: &HeaderName) -> bool {
    let name = letters_and_digits(name.as_str().as_bytes());
    HEADER_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

pub fn looks_like_credential_parameter(name: &[u8]) -> bool {
    let name = letters_and_digits(name);
    PARAMETER_NAMES.contains(&name.as_str())
        || PARAMETER_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
}

fn letters_and_digits(name: &[u8]) -> String {
    name.iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_authentication_header_refuses_other_credentials_and_is_in_the_manual() {
        let manual = include_str!("../../../docs/network.md").to_ascii_lowercase();
        for name in AUTHENTICATION_HEADERS {
            assert!(
                looks_like_credential_header(&HeaderName::from_static(name)),
                "{name}"
            );
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
