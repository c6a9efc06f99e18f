//! Text that goes to a model without a request: the result of an MCP tool.
//!
//! It is treated as the body of a call to a model endpoint is. Known values are taken out, stand-ins stay, and
//! what is left is scanned with all else that has left the session.

use doberman_log::Reason;
use doberman_secrets::{Match, Refusal, Tracker};

use crate::policy::Denial;
use crate::proxy::Services;

/// Why a tool's result may not leave. It holds only the gate's own words.
#[derive(Debug, thiserror::Error)]
#[error("the result was withheld ({reason}): {detail}")]
pub struct Withheld {
    reason: Reason,
    detail: String,
}

struct Cleaned {
    text: String,
    matches: Vec<Match>,
}

pub fn release(
    services: &Services,
    tool: &'static str,
    text: &str,
    shorten: impl FnOnce(&str) -> String,
) -> Result<String, Withheld> {
    let judge = &services.judge;
    let cleaned = clean(&services.clearances.for_model(), text, shorten).map_err(|refusal| {
        let denial = Denial::found_in("text", refusal);
        judge.withhold_tool_result(tool, &denial);
        Withheld::from(denial)
    })?;
    for found in &cleaned.matches {
        judge.matched(&found.secret);
    }
    let redacted = cleaned.matches.first().map(|found| &found.secret);
    judge.admit_tool_result(tool, cleaned.text.len(), redacted)?;
    Ok(cleaned.text)
}

fn clean(
    tracker: &Tracker,
    text: &str,
    shorten: impl FnOnce(&str) -> String,
) -> Result<Cleaned, Refusal> {
    // Redaction comes first, since a cut could leave a piece of a value that is too short to find.
    let cleaned = match tracker.index().redact(text.as_bytes())? {
        Some(redacted) => Cleaned {
            text: shorten(&String::from_utf8_lossy(&redacted.body)),
            matches: redacted.matches,
        },
        None => Cleaned {
            text: shorten(text),
            matches: Vec::new(),
        },
    };
    // Pieces too short to redact still add up.
    let mut scan = tracker.stream();
    scan.feed(cleaned.text.as_bytes())?;
    scan.finish()?;
    Ok(cleaned)
}

impl From<Denial> for Withheld {
    fn from(Denial { reason, detail, .. }: Denial) -> Self {
        Self {
            reason,
            detail: detail.unwrap_or(reason.meaning().into()).into_owned(),
        }
    }
}
