//! One request to a published port, and the guest's response.
//!
//! ```text
//! check who calls → ask the guest → scan the head → scan the body → wait, if it is held → the floor → respond
//! ```
//!
//! As for the guest's own requests, a match outranks every other reason.

use std::sync::Arc;

use doberman_log::Reason;
use doberman_secrets::Tracker;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;

use super::{NO_ROUTE, Port, browser};
use crate::credentials::PlaceholderSearch;
use crate::judge::{Candidate, Flow, Permit, Subject};
use crate::memory::{Account, Need, Reservation};
use crate::payload::{Cut, Next, Payload, Source};
use crate::policy::{Attributes, Denial, origin};
use crate::proxy::download::{Limits, Passed};
use crate::proxy::exchange::{Framing, REQUEST_BYTES};
use crate::proxy::reply::{Failure, Format};
use crate::proxy::upload::{BodyError, RequestBody, Upload};
use crate::proxy::{head, websocket};
use crate::socket::{BufferSizes, CONNECTION_BYTES, IncomingBody, Metered};
use crate::upstream::Link;

pub async fn handle(port: Arc<Port>, request: Request<Incoming>) -> Response<Payload> {
    let (mut head, body) = request.into_parts();
    let account = Account::open(&port.services.budget);
    let head_bytes = head::memory_bytes(&head.headers, head::target(&head).len());
    let format = Format::of(&head.headers);
    let upgrade = websocket::requested(&mut head);
    let method = match upgrade {
        Some(_) => websocket::METHOD,
        None => head.method.as_str(),
    };
    let exchange = Exchange {
        subject: port.subject(method, head.uri.path()),
        attributes: port.attributes(),
        tracker: port.tracker.within(account.for_scans()),
        reservation: account.record(REQUEST_BYTES + head_bytes),
        account: account.clone(),
        upgrade,
        port: &port,
    };
    match Box::pin(exchange.run(head, body)).await {
        Ok(response) => response,
        Err(failure) => failure.into_response(format, &account),
    }
}

struct Exchange<'a> {
    port: &'a Port,
    account: Account,
    reservation: Reservation,
    tracker: Tracker,
    subject: Subject,
    attributes: Attributes,
    /// The client's end of the WebSocket that it asks for.
    upgrade: Option<OnUpgrade>,
}

impl Exchange<'_> {
    async fn run(mut self, request: Parts, body: Incoming) -> Result<Response<Payload>, Failure> {
        self.check_caller(&request)?;
        // The guest must not act on a request whose answer nobody would get.
        if !request.method.is_safe() {
            self.wait_unless_passing().await?;
        }
        let mut response = self.ask_guest(request, body).await?;
        self.scan_head(&response)?;
        if response.status().is_informational() {
            return self.switch_to_websocket(&mut response).await;
        }
        self.respond(response).await
    }

    fn refuse(&self, denial: impl Into<Denial>) -> Failure {
        let judge = &self.port.services.judge;
        judge.refuse(&self.subject, denial.into()).into()
    }

    fn check_caller(&self, request: &Parts) -> Result<(), Failure> {
        let published = self.port.services.published.host_ports();
        let checked = origin::check(&request.headers, self.subject.port, &published);
        let checked = checked.and_then(|()| head::check_method(&request.method));
        checked.map_err(|denial| self.port.turn_away(&self.subject, denial))
    }

    /// This permits nothing: [`Self::admit`] decides afresh.
    async fn wait_unless_passing(&self) -> Result<(), Failure> {
        let judge = &self.port.services.judge;
        judge
            .wait_for_answer(&self.subject, &self.attributes)
            .await?;
        if judge.would_pass(&self.attributes) {
            return Ok(());
        }
        Err(judge.refuse_unsent(&self.subject, &self.attributes).into())
    }

    fn admit(&self, flow: Flow) -> Result<Permit, Failure> {
        let permit = self.port.services.judge.admit(Candidate {
            subject: self.subject.clone(),
            attributes: self.attributes.clone(),
            rule: NO_ROUTE,
            flow,
            redacted: None,
            removed: Vec::new(),
        })?;
        let if_evicted = permit.clone();
        self.account
            .on_eviction(move || drop(if_evicted.refuse(Reason::LowMemory.into())));
        Ok(permit)
    }

    /// Each request gets a connection of its own, so no byte of one response can count as part of the next.
    async fn ask_guest(
        &self,
        mut request: Parts,
        body: Incoming,
    ) -> Result<Response<IncomingBody>, Failure> {
        let services = &self.port.services;
        let no_answer = || Failure::NoServer(self.port.publication.port);
        let reserving = self.account.reserve(Need::Buffer, CONNECTION_BYTES);
        let reservation = reserving.await.map_err(|error| self.refuse(error))?;
        let stream = (self.port.connect)().await.ok_or_else(no_answer)?;
        let stream = Metered::new(stream, reservation, BufferSizes::choose(&services.budget));
        let buffer_bytes = stream.sizes().http;
        let linking = Link::http1(
            Box::new(stream),
            buffer_bytes,
            &self.account,
            &services.closing,
        );
        let mut link = linking.await.map_err(|_| no_answer())?;

        let payload = if body.is_end_stream() {
            Payload::empty()
        } else {
            Payload::streamed(ClientBody(body), &self.account)
        };
        self.rewrite(&mut request, &payload);
        let sending = link.send(Request::from_parts(request, payload), &self.account);
        sending.await.map_err(|_| no_answer())
    }

    fn rewrite(&self, request: &mut Parts, payload: &Payload) {
        let framing = Framing::of(&request.headers);
        let headers = &mut request.headers;
        head::strip_hop(headers);
        headers.remove(EXPECT);
        // Compressing would cost the guest time, and the gate would only undo it to scan.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if self.upgrade.is_some() {
            websocket::offer(headers);
        }
        request.extensions.clear();
        request.version = Version::HTTP_11;
        framing.apply(request, payload);
    }

    fn scan_head(&mut self, response: &Response<IncomingBody>) -> Result<(), Failure> {
        let headers = response.headers();
        let head_bytes = head::memory_bytes(headers, 0);
        self.reservation.set(self.reservation.bytes() + head_bytes);
        let scanned = head::scan_fields(&self.tracker, headers);
        scanned.map_err(|refusal| self.refuse(Denial::found_in("headers", refusal)))?;
        head::check_transfer_coding(headers).map_err(|denial| self.refuse(denial))
    }

    async fn respond(
        &self,
        response: Response<IncomingBody>,
    ) -> Result<Response<Payload>, Failure> {
        let (mut head, body) = response.into_parts();
        let body = RequestBody::new(body);
        let payload = if body.is_over() {
            self.wait_unless_passing().await?;
            self.admit(Flow::Complete)?;
            Payload::empty()
        } else {
            let search = PlaceholderSearch::default();
            let scan = Upload::new(body, &head.headers, &self.tracker, search, &self.account);
            self.pass_body(scan.map_err(|denial| self.refuse(denial))?)
                .await?
        };
        if head.headers.contains_key(TRANSFER_ENCODING) {
            head.headers.remove(CONTENT_LENGTH);
        }
        head::strip_hop(&mut head.headers);
        // Among them is the status line's own wording, which was not scanned.
        head.extensions.clear();
        head.version = Version::default();
        browser::confine(&mut head.headers, &self.port.services.published);
        Ok(Response::from_parts(head, payload))
    }

    async fn pass_body(&self, mut body: Upload) -> Result<Payload, Failure> {
        body.gather().await.map_err(|error| match error {
            BodyError::Denied(denial) => self.refuse(denial),
            BodyError::Gone => Failure::NoServer(self.port.publication.port),
        })?;
        if let Err(held) = self.wait_unless_passing().await {
            let found = body.search().await;
            return Err(found.map_or(held, |denial| self.refuse(denial)));
        }
        if body.is_whole() {
            self.admit(Flow::Complete)?;
            return Ok(body.into_whole());
        }
        Ok(body.into_stream(&self.admit(Flow::Open)?))
    }

    async fn switch_to_websocket(
        mut self,
        response: &mut Response<IncomingBody>,
    ) -> Result<Response<Payload>, Failure> {
        let is_agreed = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let Some(client) = self.upgrade.take().filter(|_| is_agreed) else {
            let why = "the guest switched protocols unasked";
            return Err(self.refuse(Denial::new(Reason::Unscannable, why)));
        };
        self.wait_unless_passing().await?;
        let passed = Passed {
            permit: self.admit(Flow::Open)?,
            limits: Limits::NONE,
            echoes: None,
            reservation: self.reservation,
        };
        let guest = hyper::upgrade::on(&mut *response);
        let relaying = websocket::relay_from_server(guest, client, passed, self.tracker);
        let closing = self.port.services.closing.clone();
        tokio::spawn(closing.run_until_cancelled_owned(relaying));
        Ok(websocket::agreement(std::mem::take(response.headers_mut())))
    }
}

/// What the client sends enters the guest as it is.
struct ClientBody(Incoming);

impl Source for ClientBody {
    async fn next(&mut self) -> Next {
        let frame = http_body_util::BodyExt::frame(&mut self.0).await;
        frame.transpose().map_err(|_| Cut)
    }
}
