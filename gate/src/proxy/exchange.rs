//! One HTTP request, from its head to its response.
//!
//! ```text
//! find the rule → scan the head → scan the body → wait, if it is held → credentials → the floor → dial → respond
//! ```
//!
//! A match outranks every other reason, so a request that is refused anyway is still searched.

mod framing;
mod git;

use std::sync::Arc;
use std::time::SystemTime;

use doberman_log::Reason;
use doberman_profiles::{OnSecret, Rule, WhenTainted};
use doberman_secrets::Tracker;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

pub use self::framing::Framing;
use super::connection::Connection;
use super::download::{self, Limits, Passed};
use super::git::{Answering, Expected, GitRequest};
use super::redact::TakenOut;
use super::reply::{Failure, Format};
use super::upload::{BodyError, RequestBody, Upload};
use super::{head, model, redact, until, websocket};
use crate::credentials::{self, Channel, Echoes, HostCredentials, PlaceholderSearch, Swapped};
use crate::judge::{Candidate, Flow, Permit, Subject};
use crate::memory::{Account, Buffer, LowMemory, Need, Reservation};
use crate::payload::Payload;
use crate::policy::{Attributes, Denial, fetch};

/// What a request costs beside its head, its buffers and its scan: its task and its entries in tables.
pub const REQUEST_BYTES: usize = 12 << 10;

/// The request is charged for at once, before its future first runs.
pub fn handle(
    connection: Arc<Connection>,
    request: Request<Incoming>,
) -> BoxFuture<'static, Response<Payload>> {
    let (head, body) = request.into_parts();
    let account = Account::open(&connection.services.budget);
    let reservation = account
        .record(REQUEST_BYTES + head::memory_bytes(&head.headers, head::target(&head).len()));
    let body = RequestBody::new(connection.backlog.reader(&account).read(body));
    let format = Format::of(&head.headers);
    async move {
        let mut git = GitRequest::of(&head);
        let exchange = Exchange {
            connection: &connection,
            tracker: connection
                .services
                .clearances
                .strictest()
                .within(account.for_scans()),
            account: account.clone(),
            reservation,
            subject: connection.subject.clone(),
            head,
            upgrade: None,
            git: &mut git,
        };
        let refusal = match exchange.run(body).await {
            Ok(response) => return response,
            Err(failure) => failure.into_response(format, &connection.account),
        };
        let refusal = git.reword(refusal, &connection.account);
        let _while_discarding = account.record(REQUEST_BYTES);
        tokio::select! {
            () = git.discard_rest() => {}
            () = account.evicted() => {}
        }
        refusal
    }
    .boxed()
}

struct Exchange<'a> {
    connection: &'a Connection,
    account: Account,
    /// For the request itself and its heads.
    reservation: Reservation,
    /// Draws on `account`. Once there is a rule, it matches what that rule does not clear.
    tracker: Tracker,
    subject: Subject,
    head: Parts,
    /// The guest's end of the WebSocket that it asks for.
    upgrade: Option<OnUpgrade>,
    git: &'a mut GitRequest,
}

/// A request's body, as far as the scan has got.
enum Scanned {
    Whole {
        payload: Payload,
        taken_out: TakenOut,
    },
    /// More is to come.
    Begun(Box<Upload>),
}

/// A request with a logged `PASS`.
struct Admitted<'a> {
    rule: &'a Rule,
    permit: Permit,
    payload: Payload,
    limits: Limits,
    echoes: Option<Arc<Echoes>>,
    /// Present if it is for a remote.
    expected: Option<Expected<'a>>,
}

impl<'a> Exchange<'a> {
    async fn run(mut self, body: RequestBody) -> Result<Response<Payload>, Failure> {
        let services = &*self.connection.services;
        let slot = services.slots.requests.try_acquire();
        let evicted = self.account.evicted();
        let admitted = tokio::select! {
            biased;
            admitted = self.admit(body, slot.is_ok()) => admitted?,
            () = evicted => return Err(self.refuse(Reason::LowMemory)),
        };
        let permit = admitted.permit.clone();
        self.account
            .on_eviction(move || drop(permit.refuse(Reason::LowMemory.into())));
        self.forward(admitted).await
    }

    fn refuse(&self, denial: impl Into<Denial>) -> Failure {
        self.connection
            .services
            .judge
            .refuse(&self.subject, denial.into())
            .into()
    }

    /// Judges the request, and makes its head ready to send.
    async fn admit(
        &mut self,
        mut body: RequestBody,
        has_slot: bool,
    ) -> Result<Admitted<'a>, Failure> {
        let connection = self.connection;
        let services = &*connection.services;
        let room = if has_slot {
            self.reservation.grow(Need::Request, 0).await
        } else {
            Ok(())
        };
        let routed = match self.examine_head() {
            Err(denial) if denial.secret.is_some() => return Err(self.refuse(denial)),
            _ if !has_slot => return Err(self.refuse(Reason::TooManyStreams)),
            _ if room == Err(LowMemory) => return Err(self.refuse(LowMemory)),
            routed => routed,
        };
        self.read_git(&mut body).await?;
        let rule_index = match routed {
            Err(denial) => return Err(Box::pin(self.refuse_after_search(denial, body)).await),
            Ok(index) => index,
        };
        if let Some(remote) = services.remotes.of_rule(rule_index) {
            return Box::pin(self.admit_to_remote(rule_index, remote, body)).await;
        }
        let rule = services.rule(rule_index);
        let host = connection
            .host
            .clone()
            .map_err(|denial| self.refuse(denial))?;
        if body.is_over() {
            self.upgrade = websocket::requested(&mut self.head);
        }
        if self.upgrade.is_some() && (rule.on_secret == OnSecret::Redact || rule.api.is_some()) {
            return Err(Failure::NoWebSocket);
        }
        let call = match model::Call::of(services, rule, &self.head, &body) {
            Ok(call) => call,
            Err(denial) => return Err(Box::pin(self.refuse_after_search(denial, body)).await),
        };
        let mut method = self.head.method.to_string();
        if self.upgrade.is_some() {
            // A WebSocket can carry anything, so an approval of GET does not cover it.
            websocket::METHOD.clone_into(&mut method);
            self.subject.method.clone_from(&method);
        }
        let credentials = services.credentials_for(&host, rule_index);
        let mut attributes = Attributes::new(rule_index, rule, host, &method);
        attributes.is_for_unknown_host = services.unknown_hosts.rule(rule_index).is_some();
        attributes.excess = self.excess_over_download(rule, &body, credentials.as_ref());
        self.git.narrow(&mut attributes, &body);
        if self.git.is_probe() && !services.judge.would_pass(&attributes) {
            return Err(Failure::NotSent);
        }

        let fields = self.body_with_fields(rule, &body, credentials.as_ref());
        // A body whose fields are swapped is searched for placeholders afterwards.
        let searched = credentials.as_ref().filter(|_| fields.is_none());
        let scanned = self.scan(rule, call, body, searched).await;
        let scanned = scanned.map_err(|error| self.body_failure(error))?;
        let mut scanned = self.wait_if_held(scanned, &attributes).await?;
        let framing = self.strip_for_next_hop();
        let echoes = match &credentials {
            Some(credentials) => Some(self.swap(rule, credentials, fields, &mut scanned)?),
            None => None,
        };
        let (permit, payload) = self.apply_floor(scanned, attributes, rule_index).await?;
        framing.apply(&mut self.head, &payload);
        Ok(Admitted {
            rule,
            permit,
            payload,
            limits: Limits::of(rule),
            echoes,
            expected: None,
        })
    }

    /// Gives the index of the request's rule.
    fn examine_head(&mut self) -> Result<usize, Denial> {
        let rule = head::find_rule(self.connection, &self.head);
        if let Ok(index) = rule {
            let cleared = self.connection.services.clearances.tracker(index);
            self.tracker = cleared.within(self.account.for_scans());
        }
        head::scan(
            self.connection,
            &self.tracker,
            &self.head,
            &mut self.subject,
        )?;
        rule
    }

    /// The body's kind, if a stand-in may be swapped in it.
    fn body_with_fields(
        &self,
        rule: &Rule,
        body: &RequestBody,
        credentials: Option<&HostCredentials>,
    ) -> Option<credentials::Body> {
        // A model would repeat a real value in any disguise.
        let is_for_a_model = rule.on_secret == OnSecret::Redact || rule.api.is_some();
        let is_wanted = !is_for_a_model && credentials?.lists_fields();
        credentials::Body::of(&self.head.headers, body.remaining()).filter(|_| is_wanted)
    }

    async fn refuse_after_search(&mut self, denial: Denial, body: RequestBody) -> Failure {
        let search = PlaceholderSearch::default();
        let found = match Upload::new(
            body,
            &self.head.headers,
            &self.tracker,
            search,
            &self.account,
        ) {
            Ok(upload) => upload.search().await,
            Err(_) => None,
        };
        self.refuse(found.unwrap_or(denial))
    }

    /// Why `when_tainted = "fetch"` does not cover the request, if the rule says so and it does not.
    fn excess_over_download(
        &self,
        rule: &Rule,
        body: &RequestBody,
        credentials: Option<&HostCredentials>,
    ) -> Option<&'static str> {
        if rule.when_tainted != WhenTainted::Fetch {
            return None;
        }
        if self.upgrade.is_some() {
            return Some("a WebSocket is no download");
        }
        if !body.is_over() {
            return Some("a download has no body");
        }
        fetch::excess(&self.head, |name, value| {
            credentials.is_some_and(|own| own.is_own(name, value))
        })
    }

    async fn scan(
        &mut self,
        rule: &Rule,
        call: Option<model::Call>,
        body: RequestBody,
        credentials: Option<&HostCredentials>,
    ) -> Result<Scanned, BodyError> {
        let whole = |payload| Scanned::Whole {
            payload,
            taken_out: TakenOut::default(),
        };
        let headers = &mut self.head.headers;
        let (services, tracker) = (&self.connection.services, &self.tracker);
        // A model's history quotes whatever its agent has seen, such as its own environment.
        let placeholders = match (credentials, rule.on_secret) {
            (Some(credentials), OnSecret::Block) => credentials.placeholder_search(),
            _ => PlaceholderSearch::default(),
        };
        if let Some(call) = call {
            let admitting = call.admit(
                services,
                tracker,
                &self.account,
                headers,
                body,
                placeholders,
            );
            let (payload, taken_out) = Box::pin(admitting).await?;
            return Ok(Scanned::Whole { payload, taken_out });
        }
        if body.is_over() {
            return Ok(whole(Payload::empty()));
        }
        if rule.on_secret == OnSecret::Redact && redact::applies(&body, headers) {
            let redacting = redact::redact(services, tracker, &self.account, headers, body);
            let (payload, taken_out) = Box::pin(redacting).await?;
            return Ok(Scanned::Whole { payload, taken_out });
        }
        let mut upload = Box::new(Upload::new(
            body,
            headers,
            &self.tracker,
            placeholders,
            &self.account,
        )?);
        match upload.gather().await {
            Ok(()) if upload.is_whole() => Ok(whole(upload.into_whole())),
            Ok(()) => Ok(Scanned::Begun(upload)),
            Err(BodyError::Denied(denial)) if denial.reason == Reason::MisplacedCredential => {
                Err(Box::pin(upload.search()).await.unwrap_or(denial).into())
            }
            Err(error) => Err(error),
        }
    }

    /// Removes all that concerns only the connection to the guest.
    fn strip_for_next_hop(&mut self) -> Framing {
        let headers = &mut self.head.headers;
        let framing = Framing::of(headers);
        head::strip_hop(headers);
        headers.remove(EXPECT);
        headers.remove(CONTENT_LENGTH);
        if self.upgrade.is_some() {
            websocket::offer(headers);
        }
        self.head.extensions.clear();
        framing
    }

    fn swap(
        &mut self,
        rule: &Rule,
        credentials: &HostCredentials,
        fields: Option<credentials::Body>,
        scanned: &mut Scanned,
    ) -> Result<Arc<Echoes>, Failure> {
        // An echo is easier to find in a response that is not compressed.
        self.head
            .headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let channel = Channel::of(rule);
        let data = match scanned {
            Scanned::Whole {
                payload: Payload::Whole { data, .. },
                ..
            } => Some(data),
            _ => None,
        };
        let body = fields.zip(data.as_ref().map(|data| &data[..]));
        let swapped = credentials.swap(&mut self.head, body, channel, SystemTime::now());
        let Swapped { echoes, body } = swapped.map_err(|denial| self.refuse(denial))?;
        if let (Some(data), Some(body)) = (data, body) {
            *data = Buffer::recorded(&self.account, body).freeze();
        }
        let head_bytes = head::memory_bytes(&self.head.headers, head::target(&self.head).len());
        self.reservation
            .set(REQUEST_BYTES + head_bytes + echoes.bytes());
        Ok(echoes)
    }

    /// It comes before the credentials, which may expire meanwhile.
    async fn wait_if_held(
        &mut self,
        scanned: Scanned,
        attributes: &Attributes,
    ) -> Result<Scanned, Failure> {
        let judge = &self.connection.services.judge;
        let Err(held) = Box::pin(judge.wait_for_answer(&self.subject, attributes)).await else {
            return Ok(scanned);
        };
        let found = match scanned {
            Scanned::Whole { .. } => None,
            Scanned::Begun(upload) => Box::pin(upload.search()).await,
        };
        Err(found.map_or(held.into(), |denial| self.refuse(denial)))
    }

    async fn apply_floor(
        &mut self,
        scanned: Scanned,
        attributes: Attributes,
        rule: usize,
    ) -> Result<(Permit, Payload), Failure> {
        let judge = &self.connection.services.judge;
        let mut candidate = Candidate {
            subject: self.subject.clone(),
            attributes,
            rule,
            flow: Flow::Open,
            redacted: None,
            removed: Vec::new(),
        };
        match scanned {
            Scanned::Whole { payload, taken_out } => {
                if self.upgrade.is_none() {
                    candidate.flow = Flow::Complete;
                }
                candidate.redacted = taken_out.secret;
                candidate.removed = taken_out.hosted;
                Ok((judge.admit(candidate)?, payload))
            }
            Scanned::Begun(upload) if judge.would_pass(&candidate.attributes) => {
                let permit = judge.admit(candidate)?;
                let payload = upload.into_stream(&permit);
                Ok((permit, payload))
            }
            Scanned::Begun(upload) => match Box::pin(upload.search()).await {
                Some(found) => Err(self.refuse(found)),
                None => Err(judge
                    .refuse_unsent(&candidate.subject, &candidate.attributes)
                    .into()),
            },
        }
    }

    /// Sends the request, and starts to pass its response on.
    async fn forward(mut self, admitted: Admitted<'_>) -> Result<Response<Payload>, Failure> {
        let Admitted {
            rule,
            permit,
            payload,
            limits,
            echoes,
            expected,
        } = admitted;
        let request = Request::from_parts(self.head, payload);
        let sending = self
            .connection
            .services
            .upstreams
            .send(&permit, request, &self.account);
        let mut response = tokio::select! {
            biased;
            refused = permit.withdrawn() => return Err(refused.into()),
            () = until(limits.deadline) => return Err(permit.refuse(Reason::TimeLimit.into()).into()),
            response = sending => response.map_err(|error| Failure::upstream(&permit, &error))?,
        };
        if response.status().is_success() {
            // A forge may answer a push before it has it all. The gate may yet have to refuse it.
            tokio::select! {
                refused = limits.ended(&permit) => return Err(refused.into()),
                () = self.git.push_sent() => {}
            }
        }
        // The host may have answered a request that was cut a moment ago. The guest gets the refusal.
        permit.check()?;
        if rule.sensitive && permit.taint().is_err() {
            return Err(permit.refuse(Reason::GateClosed.into()).into());
        }
        if let Some(expected) = expected {
            let answering = Answering {
                services: &self.connection.services,
                subject: &self.subject,
                permit: &permit,
                limits,
                echoes: echoes.as_deref(),
                account: &self.connection.account,
            };
            if let Some(own) = Box::pin(answering.answer(expected, &mut response)).await? {
                return Ok(own);
            }
        }
        if let Some(echoes) = &echoes {
            echoes.scrub_headers(response.headers_mut());
        }
        let head_bytes = head::memory_bytes(response.headers(), 0);
        self.connection.record_head(head_bytes);
        self.reservation.set(self.reservation.bytes() + head_bytes);
        let passed = Passed {
            permit,
            limits,
            echoes,
            reservation: self.reservation,
        };
        match self.upgrade {
            Some(guest) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                Ok(websocket::accept(self.connection, guest, response, passed))
            }
            _ => download::respond(response, passed, &self.connection.account),
        }
    }
}
