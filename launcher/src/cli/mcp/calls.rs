//! Carries out tool calls in a session.
//!
//! Whatever a tool has to say, its errors included, becomes a [`Reply`] only in [`release`], through the gate's
//! redaction and the size limit.

use doberman_host::Failure;
use doberman_session::Session;
use futures_util::{StreamExt, stream};

use super::files::Files;
use super::fit::{Fit, Output};
use super::server::{Call, Calls, Reply, in_words};
use super::tools::Tool;
use super::{changes, command};

/// Each may hold a file and its redaction in memory. Further calls wait.
const MAX_AT_ONCE: usize = 8;

pub async fn answer_all(calls: &mut Calls, session: &Session) {
    let files = Files::of(session);
    let calls = stream::poll_fn(|context| calls.poll_recv(context));
    let answering = calls.for_each_concurrent(MAX_AT_ONCE, |call| answer(call, session, &files));
    answering.await;
}

/// For when there is no session any more.
pub async fn refuse_all(calls: &mut Calls, why: &Failure) {
    while let Some(call) = calls.recv().await {
        let _ = call.reply.send(Reply::of_failure(why));
    }
}

async fn answer(Call { tool, mut reply }: Call, session: &Session, files: &Files<'_>) {
    // The client may have given up while the session started, and then expects no effect.
    if reply.is_closed() {
        return;
    }
    let name = tool.name();
    let output = match tool {
        Tool::Run(run) => tokio::select! {
            output = command::run(session, run) => output,
            // Dropping its job kills the command.
            () = reply.closed() => return,
        },
        // These are never cancelled halfway, which would leave half a file.
        Tool::Read(read) => files.read(read).await,
        Tool::Write(write) => files.write(write).await,
        Tool::Edit(edit) => files.edit(edit).await,
        Tool::Diff(diff) => changes::show(session, diff).await,
    };
    let output = output.unwrap_or_else(|failure| Output {
        text: in_words(&failure),
        fit: Fit::Ends,
        is_error: true,
    });
    let _ = reply.send(release(session, name, output).await);
}

async fn release(session: &Session, tool: &'static str, output: Output) -> Reply {
    let Output {
        text,
        fit,
        is_error,
    } = output;
    let released = session.release_tool_result(tool, text, move |text| fit.apply(text));
    match released.await {
        Ok(text) => Reply { text, is_error },
        Err(withheld) => Reply::of_failure(&Failure::new(
            withheld.to_string(),
            "the call itself was carried out; ask for output that holds no secret and no encoded data",
        )),
    }
}
