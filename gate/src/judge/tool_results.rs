//! The verdicts on the results of MCP tools. Their client is trusted after taint, as a model endpoint is.

use doberman_log::{Event, Reason, Verdict, lock};
use doberman_secrets::Secret;

use super::Judge;
use crate::policy::Denial;

impl Judge {
    /// Logs that a result leaves. Hand it out only after this has returned `Ok`.
    pub fn admit_tool_result(
        &self,
        tool: &'static str,
        bytes: usize,
        redacted: Option<&Secret>,
    ) -> Result<(), Denial> {
        let state = lock(&self.state);
        if state.closed {
            return Err(Reason::GateClosed.into());
        }
        let reason = match (redacted, state.taint.cause()) {
            (Some(_), _) => Reason::Redacted,
            (None, Some(_)) => Reason::Trusted,
            (None, None) => Reason::Allowed,
        };
        let logged = self.log.commit_scrubbed(Event::ToolResult {
            tool: tool.to_owned(),
            bytes: bytes as u64,
            verdict: Verdict::Pass,
            reason,
            fingerprint: redacted.map(|secret| self.fingerprint(secret)),
        });
        logged.map(drop).map_err(|_| Reason::GateClosed.into())
    }

    pub fn withhold_tool_result(&self, tool: &'static str, denial: &Denial) {
        let state = &mut *lock(&self.state);
        if let Some(secret) = &denial.secret {
            self.taint_by_match(state, secret, None);
        }
        // A refusal stands whether or not it could be logged.
        let _ = self.log.commit_scrubbed(Event::ToolResult {
            tool: tool.to_owned(),
            bytes: 0,
            verdict: Verdict::Block,
            reason: denial.reason,
            fingerprint: denial
                .secret
                .as_ref()
                .map(|secret| self.fingerprint(secret)),
        });
    }
}
