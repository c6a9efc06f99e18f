//! One HTTP connection to a host.

use http::{Request, Response};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::sync::CancellationToken;

use super::Error;
use crate::memory::Account;
use crate::payload::Payload;
use crate::socket::{Backlog, BoxedStream, IncomingBody};

/// HTTP/2 flow control: enough for a distant host, and for 15 downloads that the guest has paused.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;
/// How much of each upload HTTP/2 takes ahead of the socket.
const SEND_BUFFER_BYTES: usize = 256 << 10;

pub struct SendError {
    pub error: Error,
    /// The request, if none of it was sent.
    pub unsent: Option<Request<Payload>>,
}

pub struct Link {
    sender: Sender,
    backlog: Backlog,
}

enum Sender {
    Http1 {
        sender: http1::SendRequest<Payload>,
        /// Closes the connection.
        close: CancellationToken,
    },
    Http2(http2::SendRequest<Payload>),
}

impl Link {
    /// `account` is the connection's. The connection ends with `closing`.
    pub async fn http1(
        stream: BoxedStream,
        buffer_bytes: usize,
        account: &Account,
        closing: &CancellationToken,
    ) -> Result<Self, Error> {
        let (sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(buffer_bytes)
            .writev(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let close = closing.child_token();
        let backlog = Backlog::new(account);
        let on_eviction = close.clone();
        account.on_eviction(move || on_eviction.cancel());
        tokio::spawn(
            close
                .clone()
                .run_until_cancelled_owned(connection.with_upgrades()),
        );
        Ok(Self {
            sender: Sender::Http1 { sender, close },
            backlog,
        })
    }

    pub async fn http2(
        stream: BoxedStream,
        account: &Account,
        closing: &CancellationToken,
    ) -> Result<Self, Error> {
        let backlog = Backlog::new(account);
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .handshake(TokioIo::new(backlog.watch_server(stream)))
            .await?;
        tokio::spawn(closing.clone().run_until_cancelled_owned(connection));
        Ok(Self {
            sender: Sender::Http2(sender),
            backlog,
        })
    }

    /// Whether it speaks HTTP/2, and so carries many requests at once.
    pub fn is_shared(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// Another handle to a shared connection.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Http2(sender.clone()),
            backlog: self.backlog.clone(),
        })
    }

    /// Whether it will ever be fit for another request.
    pub fn is_usable(&self) -> bool {
        match &self.sender {
            Sender::Http1 { sender, .. } => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed() && !self.backlog.is_clogged(),
        }
    }

    /// Whether it can take a request now.
    pub fn is_free(&self) -> bool {
        match &self.sender {
            Sender::Http1 { sender, .. } => sender.is_ready(),
            Sender::Http2(_) => true,
        }
    }

    /// `account` is the request's.
    pub async fn send(
        &mut self,
        request: Request<Payload>,
        account: &Account,
    ) -> Result<Response<IncomingBody>, SendError> {
        let reader = self.backlog.reader(account);
        let sent = match &mut self.sender {
            Sender::Http1 { sender, close } => {
                // A request that is given up takes its connection along, even one that is stuck in a write.
                let if_given_up = close.drop_guard_ref();
                let sent = sender.try_send_request(request).await;
                if_given_up.disarm();
                sent
            }
            Sender::Http2(sender) => sender.try_send_request(request).await,
        };
        match sent {
            Ok(response) => Ok(response.map(|body| reader.read(body))),
            Err(mut error) => Err(SendError {
                unsent: error.take_message(),
                error: error.into_error().into(),
            }),
        }
    }
}
