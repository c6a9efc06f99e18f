//! Takes secrets out of a model call, so that the conversation can go on without them.

use std::sync::Arc;

use bytes::Bytes;
use doberman_log::Reason;
use doberman_secrets::{ContentDecoder, Redacted, Refusal, Secret, Tracker, Unscannable};
use http::HeaderMap;
use tokio::time::timeout;

use super::upload::{self, BodyError, RequestBody, SILENCE_TIMEOUT};
use super::{Services, head};
use crate::memory::{Account, Buffer, Need};
use crate::payload::Payload;
use crate::policy::Denial;

/// The largest request that model providers take, both as sent and decoded.
const MAX_BODY_BYTES: usize = 32 << 20;
/// About how many further copies of a body its redaction holds at once.
const WORKING_COPIES: usize = 3;
/// These describe the body as the guest sent it.
const STALE_HEADERS: [&str; 5] = [
    "content-encoding",
    "content-length",
    "content-md5",
    "content-digest",
    "digest",
];

/// Whether the body can be held whole. Another one is scanned as under `on_secret = "block"`.
pub fn applies(body: &RequestBody, headers: &HeaderMap) -> bool {
    let may_fit = body
        .remaining()
        .is_none_or(|length| length <= MAX_BODY_BYTES as u64);
    may_fit && !upload::is_grpc(headers)
}

/// The body to send, and one of the secrets that were taken out. A changed body goes uncompressed.
pub async fn redact(
    services: &Services,
    account: &Account,
    headers: &mut HeaderMap,
    body: RequestBody,
) -> Result<(Payload, Option<Secret>), BodyError> {
    let (data, trailers) =
        collect(body, &services.tracker.within(account.for_scans()), account).await?;
    let encoding = head::content_encoding(headers);
    let mut cleaned = clean_on_a_thread(services, account, &encoding, &data).await;
    if matches!(cleaned, Err(Refusal::Unscannable(Unscannable::LowMemory))) {
        // A scan cannot wait for memory. So wait here until there is room, and try once more.
        let working_bytes = WORKING_COPIES * data.len();
        account
            .reserve(Need::to_hold(working_bytes), working_bytes)
            .await?;
        cleaned = clean_on_a_thread(services, account, &encoding, &data).await;
    }
    let Some(redacted) = cleaned.map_err(|refusal| Denial::found_in("body", refusal))? else {
        return Ok((Payload::Whole { data, trailers }, None));
    };
    for found in &redacted.matches {
        services.judge.matched(&found.secret);
    }
    for name in STALE_HEADERS {
        headers.remove(name);
    }
    let data = Buffer::recorded(account, redacted.body).freeze();
    let first_secret = redacted
        .matches
        .into_iter()
        .next()
        .map(|found| found.secret);
    Ok((Payload::Whole { data, trailers }, first_secret))
}

/// Reads the whole body. It takes memory as it arrives, not as it is announced.
async fn collect(
    mut body: RequestBody,
    tracker: &Tracker,
    account: &Account,
) -> Result<(Bytes, Option<HeaderMap>), BodyError> {
    let declared = body
        .remaining()
        .and_then(|length| usize::try_from(length).ok());
    let mut data = Buffer::new(account);
    let mut trailers = None;
    while let Some(frame) = timeout(SILENCE_TIMEOUT, body.frame())
        .await
        .map_err(|_| BodyError::Gone)??
    {
        match frame.into_data() {
            Ok(piece) if data.len() + piece.len() > MAX_BODY_BYTES => {
                return Err(
                    Denial::new(Reason::Unscannable, "the body is too large to redact").into(),
                );
            }
            Ok(piece) => {
                data.append(&piece, declared.unwrap_or(MAX_BODY_BYTES))
                    .await?
            }
            Err(frame) => trailers = Some(upload::scanned_trailers(frame, tracker, account)?),
        }
    }
    Ok((data.freeze(), trailers))
}

async fn clean_on_a_thread(
    services: &Services,
    account: &Account,
    encoding: &str,
    body: &Bytes,
) -> Result<Option<Redacted>, Refusal> {
    let work = account.work();
    tracing::debug!(bytes = body.len(), "waiting to redact a body");
    let slot = Arc::clone(&services.slots.redactions).acquire_owned().await;
    let tracker = services.tracker.within(account.for_scans());
    let encoding = encoding.to_owned();
    let body = body.clone();
    let cleaning = tokio::task::spawn_blocking(move || {
        let _until_done = (slot, work);
        clean(&tracker, &encoding, &body)
    });
    cleaning.await.map_err(|_| Unscannable::Unredactable)?
}

/// None if the body may leave as it is.
fn clean(tracker: &Tracker, encoding: &str, body: &[u8]) -> Result<Option<Redacted>, Refusal> {
    let memory = tracker.memory();
    let redacted = if encoding.is_empty() {
        tracker.index().redact_within(body, &memory)?
    } else {
        let mut room = memory.reserve(0)?;
        let decoded = ContentDecoder::decode_all_within(encoding, body, MAX_BODY_BYTES, &mut room)?;
        tracker.index().redact_within(&decoded, &memory)?
    };
    // What leaves is scanned like any body: pieces too short to redact still add up.
    let (leaving, encoding) = match &redacted {
        Some(redacted) => (&redacted.body[..], ""),
        None => (body, encoding),
    };
    let _new_body = memory.reserve(
        redacted
            .as_ref()
            .map_or(0, |redacted| redacted.body.capacity()),
    )?;
    let mut scan = tracker.stream().with_encoding(encoding)?;
    scan.feed(leaving)?;
    scan.finish()?;
    Ok(redacted)
}
