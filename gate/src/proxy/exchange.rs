//! One HTTP request, from its head to its response.
//!
//! ```text
//! scan the head → find the rule → scan the body → credentials → the floor → dial → respond
//! ```
//!
//! A match outranks every other reason, so a request that is refused anyway is still searched.

use std::sync::Arc;
use std::time::SystemTime;

use doberman_log::Reason;
use doberman_profiles::{OnSecret, Protocol, Rule, WhenTainted};
use doberman_secrets::Secret;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use hyper::body::{Body, Incoming};

use super::connection::Connection;
use super::download::{self, Limits};
use super::reply::{Failure, Format};
use super::upload::{BodyError, RequestBody, Upload};
use super::{Payload, Services, head, redact, until, websocket};
use crate::credentials::{Channel, Echoes, HostCredentials};
use crate::judge::{Candidate, Flow, Permit, Subject};
use crate::policy::{Attributes, Denial, Scope, fetch};

pub async fn handle(connection: &Connection, request: Request<Incoming>) -> Response<Payload> {
    let format = Format::of(request.headers());
    exchange(connection, request)
        .await
        .unwrap_or_else(|stop| stop.into_response(format))
}

/// A request's body, as far as the scan has got.
enum Content {
    Whole(Payload),
    Upload(Box<Upload>),
}

/// A request that a rule allows.
struct Routed<'a> {
    services: &'a Services,
    subject: Subject,
    scope: Scope,
    place: usize,
    rule: &'a Rule,
}

async fn exchange(
    connection: &Connection,
    request: Request<Incoming>,
) -> Result<Response<Payload>, Failure> {
    let services = &*connection.services;
    let (mut head, body) = request.into_parts();
    let sent = RequestBody::new(body);
    let slot = services.budgets.requests.try_acquire();
    let (subject, place) = head::examine(connection, &head);
    let (place, host) = match place.and_then(|place| Ok((place, connection.host.clone()?))) {
        _ if slot.is_err() => {
            return Err(services
                .judge
                .refuse(&subject, Reason::TooManyStreams.into())
                .into());
        }
        Ok(routed) => routed,
        Err(mut denial) => {
            if denial.secret.is_none()
                && let Ok(upload) = Upload::new(sent, &head.headers, &services.tracker)
            {
                denial = Box::pin(upload.search()).await.unwrap_or(denial);
            }
            return Err(services.judge.refuse(&subject, denial).into());
        }
    };
    let rule = &services.rules[place];
    let upgrade = sent
        .is_over()
        .then(|| websocket::requested(&mut head))
        .flatten();
    if upgrade.is_some() && rule.on_secret == OnSecret::Redact {
        return Err(Failure::NoWebSocket);
    }
    // A WebSocket can carry anything, so an approval of GET does not cover it.
    let method = if upgrade.is_some() {
        websocket::METHOD
    } else {
        head.method.as_str()
    }
    .to_owned();
    let subject = if upgrade.is_some() {
        Subject {
            method: method.clone(),
            ..subject
        }
    } else {
        subject
    };
    let routed = Routed {
        services,
        subject,
        scope: Scope {
            host,
            port: connection.port,
            method,
        },
        place,
        rule,
    };
    let limits = Limits::of(rule);

    let (permit, payload, echoes) = routed.admit(&mut head, sent, upgrade.is_some()).await?;
    let sending = services
        .upstreams
        .send(&permit, Request::from_parts(head, payload));
    let mut response = tokio::select! {
        biased;
        refused = permit.withdrawn() => return Err(refused.into()),
        () = until(limits.deadline) => return Err(permit.refuse(Reason::TimeLimit.into()).into()),
        response = sending => response.map_err(|error| Failure::upstream(&permit, &error))?,
    };
    if rule.sensitive {
        permit
            .taint()
            .map_err(|_| permit.refuse(Reason::GateClosed.into()))?;
    }
    if let Some(echoes) = &echoes {
        echoes.scrub_headers(response.headers_mut());
    }
    match upgrade {
        Some(guest) if response.status() == http::StatusCode::SWITCHING_PROTOCOLS => Ok(
            websocket::accept(connection, guest, response, permit, limits, echoes),
        ),
        _ => download::respond(response, permit, limits, echoes),
    }
}

impl Routed<'_> {
    /// Judges the request, and makes its head ready to send.
    async fn admit(
        self,
        head: &mut Parts,
        sent: RequestBody,
        upgrades: bool,
    ) -> Result<(Permit, Payload, Option<Arc<Echoes>>), Failure> {
        let Services {
            judge, credentials, ..
        } = self.services;
        let offer = HostCredentials::to(&self.scope.host, credentials);
        let excess = match self.rule.when_tainted {
            WhenTainted::Fetch if upgrades => Some("a WebSocket is no download"),
            WhenTainted::Fetch if !sent.is_over() => Some("a download has no body"),
            WhenTainted::Fetch => fetch::excess(head, |name, value| {
                offer
                    .as_ref()
                    .is_some_and(|offer| offer.is_own(name, value))
            }),
            _ => None,
        };
        let (content, redacted) = match self.scan(head, sent).await {
            Ok(scanned) => scanned,
            Err(BodyError::Denial(denial)) => {
                return Err(judge.refuse(&self.subject, denial).into());
            }
            Err(BodyError::Gone) => return Err(Failure::Gone),
        };
        let chunked = head.headers.contains_key(TRANSFER_ENCODING);
        let length = head
            .headers
            .get(CONTENT_LENGTH)
            .cloned()
            .filter(|_| !chunked);
        head::strip_hop(&mut head.headers);
        head.headers.remove(EXPECT);
        head.headers.remove(CONTENT_LENGTH);
        head.extensions.clear();
        if upgrades {
            websocket::offer(&mut head.headers);
        }
        let echoes = offer.map(|offer| self.swap(&offer, head)).transpose();
        let echoes = echoes.map_err(|denial| judge.refuse(&self.subject, denial))?;

        let attributes = Attributes {
            scope: self.scope,
            when_tainted: self.rule.when_tainted,
            excess,
        };
        let (content, flow) = match content {
            Content::Upload(upload) if !upload.is_whole() && !judge.would_pass(&attributes) => {
                if let Some(denial) = upload.search().await {
                    return Err(judge.refuse(&self.subject, denial).into());
                }
                return Err(judge.refuse_unsent(&self.subject, &attributes).into());
            }
            Content::Upload(upload) if !upload.is_whole() => (Content::Upload(upload), Flow::Open),
            whole => (whole, if upgrades { Flow::Open } else { Flow::Complete }),
        };
        let permit = judge.admit(Candidate {
            subject: self.subject,
            attributes,
            rule: self.place,
            flow,
            redacted,
        })?;
        let payload = match content {
            Content::Whole(payload) => payload,
            Content::Upload(upload) => upload.into_payload(&permit),
        };
        let measured = payload
            .size_hint()
            .exact()
            .filter(|bytes| *bytes > 0 || chunked)
            .map(HeaderValue::from);
        if let Some(length) = measured.or(length) {
            head.headers.insert(CONTENT_LENGTH, length);
        } else if !payload.is_end_stream() && head.version != http::Version::HTTP_2 {
            // Said outright, or a GET would lose its body.
            head.headers
                .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        Ok((permit, payload, echoes))
    }

    async fn scan(
        &self,
        head: &mut Parts,
        sent: RequestBody,
    ) -> Result<(Content, Option<Secret>), BodyError> {
        if sent.is_over() {
            return Ok((Content::Whole(Payload::empty()), None));
        }
        if self.rule.on_secret == OnSecret::Redact && redact::applies(&sent, &head.headers) {
            let (payload, redacted) =
                Box::pin(redact::redact(self.services, &mut head.headers, sent)).await?;
            return Ok((Content::Whole(payload), redacted));
        }
        let mut upload = Box::new(Upload::new(sent, &head.headers, &self.services.tracker)?);
        upload.gather(&self.services.budgets.gathering).await?;
        Ok((Content::Upload(upload), None))
    }

    fn swap(&self, offer: &HostCredentials<'_>, head: &mut Parts) -> Result<Arc<Echoes>, Denial> {
        // An echo is easier to find in a response that is not compressed.
        head.headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let private = self.rule.protocol == Protocol::Https || self.rule.address.is_some();
        offer.swap(
            head,
            if private {
                Channel::Private
            } else {
                Channel::Exposed
            },
            SystemTime::now(),
        )
    }
}
