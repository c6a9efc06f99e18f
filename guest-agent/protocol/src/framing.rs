//! Length-prefixed JSON messages on a byte stream.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest message that the host takes from a guest.
pub const MAX_REPORT: usize = 256 << 10;
/// The largest message that a guest takes from the host: room for the longest command line.
pub const MAX_COMMAND: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the channel broke")]
    Io(#[from] io::Error),
    #[error("the channel was closed")]
    Closed,
    #[error("a message of {length} bytes is over the limit of {limit}")]
    TooLarge { length: usize, limit: usize },
    // The parser's own message would quote the peer's text.
    #[error("a message is malformed")]
    Malformed,
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<(), Error> {
    let body = serde_json::to_vec(message).map_err(|_| Error::Malformed)?;
    let length = u32::try_from(body.len()).map_err(|_| Error::TooLarge {
        length: body.len(),
        limit: MAX_COMMAND,
    })?;
    stream
        .write_all(&[&length.to_be_bytes(), body.as_slice()].concat())
        .await?;
    Ok(stream.flush().await?)
}

/// The next message, of at most [`MAX_REPORT`] bytes. Not safe to cancel and call again.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<T, Error> {
    receive_within(stream, MAX_REPORT).await
}

/// The next message, of at most `limit` bytes.
pub async fn receive_within<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, Error> {
    let announced = match stream.read_u32().await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Error::Closed),
        length => length?,
    };
    let length = announced as usize;
    if length > limit {
        return Err(Error::TooLarge { length, limit });
    }
    // The buffer grows with what arrives, not with what was announced.
    let mut body = Vec::with_capacity(length.min(4096));
    if stream.take(announced.into()).read_to_end(&mut body).await? < length {
        return Err(Error::Closed);
    }
    serde_json::from_slice(&body).map_err(|_| Error::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_keep_their_order_and_end_cleanly() {
        let mut wire = Vec::new();
        send(&mut wire, &"one").await.unwrap();
        send(&mut wire, &2).await.unwrap();
        let mut wire = wire.as_slice();
        assert_eq!(receive::<String>(&mut wire).await.unwrap(), "one");
        assert_eq!(receive::<u8>(&mut wire).await.unwrap(), 2);
        assert!(matches!(receive::<u8>(&mut wire).await, Err(Error::Closed)));
    }

    #[tokio::test]
    async fn bad_messages_are_refused_by_kind() {
        let receive = async |mut wire: &[u8]| receive::<u8>(&mut wire).await.unwrap_err();
        assert!(matches!(receive(&[255; 4]).await, Error::TooLarge { .. }));
        assert!(matches!(receive(b"\0\0\0\x021").await, Error::Closed));
        assert!(matches!(receive(b"\0\0\0\x01{").await, Error::Malformed));
    }
}
