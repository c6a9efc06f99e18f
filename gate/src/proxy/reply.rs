//! The gate's own responses, written so that an agent can tell what to do next.

use std::fmt::Write as _;

use doberman_log::{Egress, Reason, Verdict};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::git::lfs;
use crate::judge::{Permit, Refused};
use crate::memory::{Account, Buffer};
use crate::payload::Payload;
use crate::policy::Denial;
use crate::upstream;

/// Why a request got no response from its host.
pub enum Failure {
    Refused(Refused),
    Upstream(String),
    /// Frames cannot be redacted or reviewed. Clients that know this status fall back to plain requests.
    NoWebSocket,
    /// Git or git-lfs can go on without it, so no human is asked and no host sees it.
    NotSent,
    /// The guest broke off its own request.
    Gone,
    /// It may not use a published port. It may be a web page, so it is told nothing of the session.
    Stranger(Denial),
    /// The guest gave no whole response on this port, which is published.
    NoServer(u16),
}

/// API clients show an error's message only if they find it where their API puts it.
#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
    GitLfs,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Self {
        let is_json = |name| {
            headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .is_some_and(|kind| kind.contains("json"))
        };
        if headers
            .get(ACCEPT)
            .is_some_and(|kind| kind.as_bytes().starts_with(lfs::MEDIA_TYPE.as_bytes()))
        {
            Self::GitLfs
        } else if is_json(CONTENT_TYPE) || is_json(ACCEPT) {
            Self::Json
        } else {
            Self::Text
        }
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        Self::Refused(refused)
    }
}

impl Failure {
    pub fn upstream(permit: &Permit, error: &upstream::Error) -> Self {
        match (permit.check(), error) {
            (Err(refused), _) => refused.into(),
            (_, upstream::Error::Private) => permit.refuse(Reason::PrivateAddress.into()).into(),
            (_, upstream::Error::LowMemory(_)) => permit.refuse(Reason::LowMemory.into()).into(),
            _ => Self::Upstream(permit.report(error)),
        }
    }

    /// The body is charged to `account` until the guest has taken it.
    pub fn into_response(self, format: Format, account: &Account) -> Response<Payload> {
        let (status, code, message) = match &self {
            Self::Refused(egress) => (StatusCode::FORBIDDEN, egress.reason.code(), explain(egress)),
            Self::Upstream(error) => (
                StatusCode::BAD_GATEWAY,
                "upstream_failed",
                format!("doberman allowed this request, but {error}."),
            ),
            Self::NoWebSocket => (
                StatusCode::UPGRADE_REQUIRED,
                "no_websocket",
                "doberman carries no WebSocket to this host. Use plain requests.".to_owned(),
            ),
            Self::NotSent => (
                StatusCode::NOT_IMPLEMENTED,
                "not_sent",
                "doberman does not pass this request on.".to_owned(),
            ),
            Self::Gone => (
                StatusCode::BAD_REQUEST,
                Reason::BadRequest.code(),
                "doberman did not get the whole request.".to_owned(),
            ),
            Self::Stranger(Denial { reason, detail, .. }) => (
                StatusCode::FORBIDDEN,
                reason.code(),
                format!(
                    "doberman refused this request: BLOCK {reason}. Detail: {}.",
                    detail.as_deref().unwrap_or_default()
                ),
            ),
            Self::NoServer(port) => (
                StatusCode::BAD_GATEWAY,
                "upstream_failed",
                format!(
                    "doberman got no HTTP response from the guest's port {port}. Is its server running?"
                ),
            ),
        };
        let (kind, body) = match format {
            Format::Text => ("text/plain; charset=utf-8", message),
            Format::Json | Format::GitLfs => {
                let error = serde_json::json!({ "type": "doberman_error", "code": code, "message": message });
                let mut body = serde_json::json!({ "type": "error", "error": error });
                if matches!(format, Format::GitLfs) {
                    body["message"] = message.into();
                }
                ("application/json", body.to_string())
            }
        };
        let body = Buffer::recorded(account, (body + "\n").into_bytes());
        let mut response = Response::new(Payload::of(body.freeze()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        headers.insert("doberman-reason", HeaderValue::from_static(code));
        if let Self::Stranger(_) = self {
            headers.insert("doberman-verdict", HeaderValue::from_static("BLOCK"));
        }
        if let Self::Refused(egress) = self {
            let verdict = if egress.verdict == Verdict::Auth {
                "AUTH"
            } else {
                "BLOCK"
            };
            headers.insert("doberman-verdict", HeaderValue::from_static(verdict));
            let may_pass_later = egress.reason == Reason::LowMemory;
            let retry = if may_pass_later { "true" } else { "false" };
            headers.insert("x-should-retry", HeaderValue::from_static(retry));
            if let Some(id) = egress.id.as_ref().and_then(|id| id.parse().ok()) {
                headers.insert("doberman-approval", id);
            }
        }
        response
    }
}

fn explain(egress: &Egress) -> String {
    let Egress {
        verdict, reason, ..
    } = egress;
    if let Some(port) = egress.published {
        return explain_response(egress, port);
    }
    let mut message = format!(
        "doberman refused this request: {verdict} {reason}. {}",
        reason.meaning()
    );
    if let Some(carried) = egress.carried() {
        let _ = write!(message, " It holds {}.", carried.escape_debug());
    }
    if let Some(detail) = &egress.detail {
        let _ = write!(message, " Detail: {detail}.");
    }
    if let Some(source) = egress.source.as_ref().filter(|_| egress.is_due_to_secret()) {
        let _ = write!(message, " The secret came from {}.", source.escape_debug());
    }
    if egress.waits {
        message.push_str(" It waited for an answer, and none came.");
    }
    if let Some(id) = &egress.id {
        let _ = write!(
            message,
            " Ask the user to run `doberman approve {id}` on the host, then send it again."
        );
    } else if let Some(advice) = advice(*reason) {
        let _ = write!(message, " {advice}");
    }
    if let Some(line) = egress.line_to_allow() {
        let _ = write!(
            message,
            " If this host is the secret's own, the user can add `{line}` to its rule for a new session. \
             Warning: the host then gets the real value."
        );
    }
    message
}

/// For the user, who reads it in their browser.
fn explain_response(egress: &Egress, port: u16) -> String {
    let Egress {
        verdict, reason, ..
    } = egress;
    let mut lines = vec![
        format!("doberman kept back the response of the guest's port {port}: {verdict} {reason}."),
        reason.meaning().to_owned(),
    ];
    if let Some(carried) = egress.carried() {
        lines.push(format!("It holds {}.", carried.escape_debug()));
    }
    lines.extend(egress.detail.iter().map(|it| format!("Detail: {it}.")));
    if let Some(id) = &egress.id {
        lines.push(format!("Run `doberman approve {id}`, then load it again."));
    }
    if let Some(line) = egress.line_to_allow() {
        lines.push(format!(
            "If pages are meant to hold it, add `{line}` under [published] for a new session."
        ));
    }
    lines.join("\n")
}

fn advice(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::SecretEgress => "No approval lets it out: send the request without the value.",
        Reason::NotInProfile => "Do without it, or ask the user to allow it in a new session.",
        Reason::ForeignCredential => "Use the value that your environment was given.",
        Reason::MisplacedCredential => {
            "Send it in the Authorization header, or ask the user to list its header or parameter in the profile. \
             A body may quote it only under on_secret = \"redact\"."
        }
        Reason::Unredactable => {
            "Every later call would repeat it: go back to before that turn, or start a new conversation."
        }
        Reason::NotInference => {
            "Do without it, or ask the user to change the rule's `api` or `hosted`."
        }
        Reason::TooManyStreams | Reason::LowMemory => "Try again with fewer at once.",
        _ => return None,
    })
}
