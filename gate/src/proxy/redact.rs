//! Takes secrets out of a model call, so that the conversation can go on without them.

use doberman_log::Reason;
use doberman_secrets::{ContentDecoder, Match, Refusal, Secret, Tracker};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::body::Frame;
use tokio::time::timeout;

use super::upload::{self, BodyError, RequestBody, STALL};
use super::{Payload, Services, head};
use crate::policy::Denial;

/// The largest request that model providers take, both as sent and decoded.
pub const MAX_BODY_BYTES: usize = 32 << 20;

/// Whether the body can be held whole. Another one is scanned as under `on_secret = "block"`.
pub fn applies(sent: &RequestBody, headers: &HeaderMap) -> bool {
    !upload::is_grpc(headers)
        && sent
            .remaining()
            .is_none_or(|length| length <= MAX_BODY_BYTES as u64)
}

/// The body to send, and one of the secrets that were taken out. A changed body goes uncompressed.
pub async fn redact(
    services: &Services,
    headers: &mut HeaderMap,
    mut sent: RequestBody,
) -> Result<(Payload, Option<Secret>), BodyError> {
    let encoding = head::content_encoding(headers);
    let most = sent
        .remaining()
        .filter(|_| encoding.is_empty())
        .unwrap_or(MAX_BODY_BYTES as u64);
    let share = services
        .budgets
        .redacting
        .clone()
        .acquire_many_owned(u32::try_from(most).unwrap_or(u32::MAX));
    let share = timeout(STALL, share)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(Reason::TooManyStreams)?;

    let (mut body, mut trailers) = (Vec::new(), None);
    while let Some(frame) = timeout(STALL, sent.frame())
        .await
        .map_err(|_| BodyError::Gone)??
    {
        match Frame::into_data(frame) {
            Ok(piece) if body.len() + piece.len() <= MAX_BODY_BYTES => {
                body.extend_from_slice(&piece)
            }
            Ok(_) => {
                return Err(
                    Denial::new(Reason::Unscannable, "the body is too large to redact").into(),
                );
            }
            Err(frame) => trailers = Some(upload::scanned_trailers(frame, &services.tracker)?),
        }
    }
    let tracker = services.tracker.clone();
    let cleaned = tokio::task::spawn_blocking(move || clean(&tracker, &encoding, body)).await;
    let (body, matches) = cleaned
        .map_err(|_| Reason::Unscannable)?
        .map_err(|refusal| Denial::found_in("body", refusal))?;

    for found in &matches {
        services.judge.matched(&found.secret);
    }
    if !matches.is_empty() {
        for name in [
            CONTENT_ENCODING.as_str(),
            CONTENT_LENGTH.as_str(),
            "content-md5",
            "content-digest",
            "digest",
        ] {
            headers.remove(name);
        }
    }
    let pieces = (!body.is_empty())
        .then(|| upload::charged(body.into(), share))
        .into_iter()
        .collect();
    Ok((
        Payload::Whole { pieces, trailers },
        matches.into_iter().next().map(|found| found.secret),
    ))
}

fn clean(
    tracker: &Tracker,
    encoding: &str,
    body: Vec<u8>,
) -> Result<(Vec<u8>, Vec<Match>), Refusal> {
    let decoded = (!encoding.is_empty())
        .then(|| ContentDecoder::decode_all(encoding, &body, MAX_BODY_BYTES))
        .transpose()?;
    let (body, encoding, matches) = match tracker
        .index()
        .redact(decoded.as_deref().unwrap_or(&body))?
    {
        Some(redacted) => (redacted.body, "", redacted.matches),
        None => (body, encoding, Vec::new()),
    };
    // What leaves is scanned like any body: pieces too short to redact still add up.
    let mut scan = tracker.stream().with_encoding(encoding)?;
    scan.feed(&body)?;
    scan.finish()?;
    Ok((body, matches))
}
