//! The protocol, on stdin and stdout. Each tool call is handed to whoever holds [`Calls`].

use doberman_host::Failure;
use doberman_profiles::Profile;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::fit::Fit;
use super::tools::{self, Tool};

pub type Calls = mpsc::Receiver<Call>;

pub struct Call {
    pub tool: Tool,
    /// It closes when the client cancels the call.
    pub reply: oneshot::Sender<Reply>,
}

pub struct Reply {
    pub text: String,
    pub is_error: bool,
}

struct Server {
    calls: mpsc::Sender<Call>,
    instructions: String,
}

/// Serves the client in the background, and cancels `client_gone` when there is none any more.
pub fn start(profile: &Profile, client_gone: CancellationToken) -> Calls {
    let (calls, received) = mpsc::channel(1);
    let server = Server {
        calls,
        instructions: tools::instructions(profile),
    };
    tokio::spawn(async move {
        let _cancel_at_the_end = client_gone.drop_guard();
        if let Ok(running) = server.serve(rmcp::transport::stdio()).await {
            let _ = running.waiting().await;
        }
    });
    received
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("doberman", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::descriptions()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(parsed) = Tool::parse(&request.name, request.arguments.unwrap_or_default()) else {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        };
        // Wrong arguments are a result, and no error of the protocol, so that the model reads what to mend.
        let reply = match parsed {
            Ok(tool) => context.ct.run_until_cancelled(self.ask(tool)).await,
            Err(failure) => Some(Reply::of_failure(&failure)),
        };
        let reply = reply.ok_or(ErrorData::internal_error("the call was cancelled", None))?;
        let content = vec![ContentBlock::text(reply.text)];
        let result = if reply.is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        Ok(result.into())
    }
}

impl Server {
    async fn ask(&self, tool: Tool) -> Reply {
        let (reply, answer) = oneshot::channel();
        // A call that nobody takes is dropped, and its answer with it.
        let _ = self.calls.send(Call { tool, reply }).await;
        answer.await.unwrap_or_else(|_| {
            Reply::of_failure(&Failure::new(
                "the session ended during the call",
                "the next call tells why, and where the work is",
            ))
        })
    }
}

impl Reply {
    /// Only for doberman's own words. Whatever may hold the guest's goes through `calls`.
    pub fn of_failure(failure: &Failure) -> Self {
        Self {
            text: Fit::Ends.apply(&in_words(failure)),
            is_error: true,
        }
    }
}

pub fn in_words(Failure { message, hint }: &Failure) -> String {
    match hint {
        Some(hint) => format!("error: {message}\nhint: {hint}"),
        None => format!("error: {message}"),
    }
}
