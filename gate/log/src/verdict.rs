//! Verdicts and their reason codes. Both appear in logs and responses, so their names never change.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    /// Refused until a human approves.
    Auth,
    Block,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Pass => "PASS",
            Self::Auth => "AUTH",
            Self::Block => "BLOCK",
        })
    }
}

macro_rules! reasons {
    ($($name:ident $code:literal $meaning:literal,)*) => {
        /// Why a verdict fell as it did.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $(#[doc = $meaning] #[serde(rename = $code)] $name,)*
        }

        impl Reason {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$name),*];

            pub fn code(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }

            /// One sentence for a human or an agent.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$name => $meaning,)* }
            }
        }
    };
}

reasons! {
    Allowed "allowed" "A rule allows it, and no secret had been read.",
    Trusted "trusted" "A secret had been read, but the rule trusts this destination.",
    Fetch "fetch" "A secret had been read, but this is a plain download, which the rule lets pass.",
    Approved "approved" "It would have been held, but a human approved it.",
    Redacted "redacted" "It passed after a secret was taken out of its body.",
    NotInProfile "not_in_profile" "No rule of the session's profile allows it.",
    NotInRemote "not_in_remote" "The profile's [[remote]] does not allow it.",
    ApprovalRequired "approval_required" "The profile holds it until a human approves, whatever the session has read.",
    UnknownHost "unknown_host" "The profile does not name this host, and lets a human grant it.",
    TaintedSession "tainted_session" "This session has read a secret, and the rule does not trust this destination with it.",
    RefusedByUser "refused_by_user" "A human refused it.",
    SecretEgress "secret_egress" "It carries a secret value or its stand-in, plain or encoded.",
    Unscannable "unscannable" "It cannot be checked for secrets.",
    Unredactable "unredactable" "A secret stands in a part of a model call that cannot be changed.",
    NotInference "not_inference" "The rule is for a model endpoint, and this is no call for inference.",
    HostMismatch "host_mismatch" "The name looked up, the TLS server name and the Host header disagree.",
    ForeignOrigin "foreign_origin" "A published port serves only its own pages, and addresses that the user opens.",
    BadRequest "bad_request" "It is malformed, ambiguous, or in a protocol that the rule does not carry.",
    PrivateAddress "private_address" "The name leads to an address that is not public.",
    ForeignCredential "foreign_credential" "This host takes only the credential that the profile gives.",
    MisplacedCredential "misplaced_credential" "It has a placeholder or a stand-in where the gate puts no real value.",
    CredentialExpired "credential_expired" "The profile's credential has expired.",
    InsecureCredential "insecure_credential" "The profile's credential travels only over TLS or to a pinned address.",
    ResponseTooLarge "response_too_large" "The response is larger than the rule allows.",
    TimeLimit "time_limit" "It took longer than the rule allows.",
    TooManyStreams "too_many_streams" "The session has too many connections or requests open.",
    LowMemory "low_memory" "The session's other streams need the gate's memory.",
    GateClosed "gate_closed" "The session is ending, or its log can take no more verdicts.",
}

impl Reason {
    /// Whether the request was refused for a secret or a stand-in that it carried.
    pub fn is_leak(self) -> bool {
        matches!(self, Self::SecretEgress | Self::Unredactable)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.code())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_reason() {
        let manual = include_str!("../../../docs/network.md");
        for reason in Reason::ALL {
            assert!(
                manual.contains(&format!(
                    "| `{reason}` | {} |",
                    reason.meaning().trim_end_matches('.')
                )),
                "{reason}"
            );
        }
    }
}
