//! The steps of an exchange that only git's requests take.
//!
//! A request to a remote is scanned and meets the floor like any other. What differs is its head,
//! which the gate writes, and its credential, which the gate adds.

use std::sync::Arc;
use std::time::SystemTime;

use doberman_log::Reason;
use doberman_profiles::{Remote, Rule};
use http::header::AUTHORIZATION;

use super::{Admitted, Exchange, REQUEST_BYTES};
use crate::credentials::{Channel, Echoes};
use crate::policy::Denial;
use crate::proxy::download::Limits;
use crate::proxy::git::{Order, Orders};
use crate::proxy::head;
use crate::proxy::reply::Failure;
use crate::proxy::upload::{BodyError, RequestBody};

/// The request, its subject and its scope each keep a push's refs, and so does its verdict.
const UPDATE_COPIES: usize = 5;

impl<'a> Exchange<'a> {
    /// Finds out what a request of git's does, and names the refs of a push in its subject.
    pub(super) async fn read_git(&mut self, body: &mut RequestBody) -> Result<(), Failure> {
        if self.git.target.is_none() || self.connection.rules().next().is_none() {
            return Ok(());
        }
        let reading = Box::pin(self.git.read(body, &self.head.headers, &self.account));
        reading.await.map_err(|error| self.body_failure(error))?;

        let log = &self.connection.services.log;
        let mut updates = self.git.updates().to_vec();
        for update in &mut updates {
            let bytes = size_of_val(update) + update.name.len() + 2 * update.new.len();
            self.account.record_until_closed(UPDATE_COPIES * bytes);
            for text in [&mut update.name, &mut update.old, &mut update.new] {
                let scanned = self.tracker.check(text.as_bytes());
                scanned.map_err(|refusal| self.refuse(Denial::found_in("body", refusal)))?;
                *text = log.scrubbed(text);
            }
        }
        self.subject.updates = updates;
        Ok(())
    }

    pub(super) fn body_failure(&self, error: BodyError) -> Failure {
        match error {
            BodyError::Denied(denial) => self.refuse(denial),
            BodyError::Gone => Failure::Gone,
        }
    }

    /// `index` is that of the remote, and of its rule.
    pub(super) async fn admit_to_remote(
        &mut self,
        index: usize,
        remote: &'a Remote,
        mut body: RequestBody,
    ) -> Result<Admitted<'a>, Failure> {
        let orders = Orders {
            services: &self.connection.services,
            index,
            remote,
            guest_headers: &self.head.headers,
            account: &self.account,
        };
        let mut order = match orders.order(self.git) {
            Ok(Some(order)) => order,
            Ok(None) => return Err(Failure::NotSent),
            Err(denial) => return Err(self.refuse_after_search(denial, body).await),
        };
        let rule = order.route.rule;
        let framing = self.strip_for_next_hop();
        self.take_head_from(&mut order);
        if let Some(written) = order.body {
            body = RequestBody::of(written);
        }

        let scanned = self.scan(rule, None, body, None).await;
        let scanned = scanned.map_err(|error| self.body_failure(error))?;
        let scanned = self.wait_if_held(scanned, &order.attributes).await?;
        let echoes = if order.logs_in {
            self.log_in(remote, rule)
                .map_err(|denial| self.refuse(denial))?
        } else {
            None
        };
        let floor = self.apply_floor(scanned, order.attributes, order.route.index);
        let (permit, payload) = floor.await?;
        framing.apply(&mut self.head, &payload);
        Ok(Admitted {
            rule,
            permit,
            payload,
            limits: Limits::of(rule),
            echoes,
            expected: Some(order.expected),
        })
    }

    /// From here on the request, and what the log says of it, is the one that the gate sends.
    fn take_head_from(&mut self, order: &mut Order<'_>) {
        let log = &self.connection.services.log;
        self.head.uri = order.target.clone();
        self.head.headers = std::mem::take(&mut order.headers);
        self.subject.host = log.scrubbed(order.route.host.as_str());
        self.subject.port = order.route.rule.port;
        self.subject.path = Some(log.scrubbed(order.target.path()));
    }

    /// Adds the remote's credential, if it has one, and gives what to scrub from the response.
    fn log_in(&mut self, remote: &Remote, rule: &Rule) -> Result<Option<Arc<Echoes>>, Denial> {
        let Some(variable) = &remote.credential else {
            return Ok(None);
        };
        let mut credentials = self.connection.services.credentials.iter();
        let credential = credentials
            .find(|credential| credential.secret.name() == variable.as_str())
            .ok_or_else(|| Denial::new(Reason::NotInRemote, "its `credential` was not minted"))?;
        let login = credential.login(&remote.user, Channel::of(rule), SystemTime::now())?;
        self.head.headers.insert(AUTHORIZATION, login.header);
        let head_bytes = head::memory_bytes(&self.head.headers, head::target(&self.head).len());
        self.reservation
            .set(REQUEST_BYTES + head_bytes + login.echoes.bytes());
        Ok(Some(login.echoes))
    }
}
