//! Rules and credentials, and how they override inherited ones.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;

use super::{Layer, set};
use crate::{
    Credential, CredentialSource, Error, OnSecret, Profile, Protocol, Rule, WhenTainted, file,
};

fn span<T>(value: Option<&Spanned<T>>) -> Option<Range<usize>> {
    value.map(Spanned::span)
}

fn texts<T: ToString>(list: Option<&Spanned<Vec<T>>>) -> Option<Vec<String>> {
    list.map(|list| list.get_ref().iter().map(ToString::to_string).collect())
}

impl Layer<'_> {
    /// A rule for an inherited host and port replaces the inherited rules, and keeps the keys it leaves out.
    pub(super) fn rules(&self, own: &[file::Rule], rules: &mut Vec<Rule>) -> Result<(), Error> {
        let same_place =
            |left: &Rule, right: &Rule| left.host == right.host && left.port == right.port;
        let mut resolved: Vec<Rule> = Vec::new();
        for written in own {
            let fresh = Rule::new(written.host.get_ref().clone(), self.port(written)?);
            let mut bases: Vec<Rule> = rules
                .iter()
                .filter(|rule| same_place(rule, &fresh))
                .cloned()
                .collect();
            if bases.is_empty() {
                bases.push(fresh);
            }
            for base in bases {
                let rule = self.rule(written, base)?;
                if resolved
                    .iter()
                    .any(|other| same_place(other, &rule) && other.protocol != rule.protocol)
                {
                    return Err(self.source.error(
                        written.host.span(),
                        "another rule gives this host and port a different protocol",
                        "a port speaks one protocol: make the rules agree",
                    ));
                }
                if !resolved.contains(&rule) {
                    resolved.push(rule);
                }
            }
        }
        rules.retain(|inherited| !resolved.iter().any(|rule| same_place(rule, inherited)));
        rules.splice(..0, resolved);
        Ok(())
    }

    fn port(&self, written: &file::Rule) -> Result<u16, Error> {
        match (
            self.number("port", written.port.as_ref(), 1..=u16::MAX)?,
            written.protocol,
        ) {
            (Some(port), _) => Ok(port),
            (None, Some(Protocol::Http)) => Ok(80),
            (None, Some(Protocol::Https) | None) => Ok(443),
            (None, Some(Protocol::Tcp)) => Err(self.source.error(
                written.host.span(),
                "a TCP rule needs a port",
                "add one, as in `port = 5432`",
            )),
        }
    }

    fn rule(&self, written: &file::Rule, mut rule: Rule) -> Result<Rule, Error> {
        set(&mut rule.protocol, written.protocol);
        set(
            &mut rule.methods,
            self.list(
                written.methods.clone(),
                "leave `methods` out to allow any method",
            )?,
        );
        set(
            &mut rule.paths,
            self.list(written.paths.clone(), "leave `paths` out to allow any path")?,
        );
        set(
            &mut rule.when_tainted,
            written.when_tainted.clone().map(Spanned::into_inner),
        );
        set(
            &mut rule.on_secret,
            written.on_secret.clone().map(Spanned::into_inner),
        );
        set(&mut rule.secrets, texts(written.secrets.as_ref()));
        set(&mut rule.headers, texts(written.headers.as_ref()));
        set(&mut rule.parameters, texts(written.parameters.as_ref()));
        set(&mut rule.ask, written.ask);
        set(
            &mut rule.api,
            written.api.as_ref().map(|choice| choice.get_ref().api()),
        );
        if rule.api.is_none() {
            rule.hosted.clear();
        }
        set(
            &mut rule.hosted,
            written.hosted.clone().map(Spanned::into_inner),
        );
        set(&mut rule.sensitive, written.sensitive);
        rule.wait = written.wait.or(rule.wait);
        rule.max_response = written.max_response.or(rule.max_response);
        rule.timeout = written.timeout.or(rule.timeout);
        rule.address = written.address.map(|address| address.0).or(rule.address);
        if let Some(path) = &written.ca_file {
            rule.ca_file = Some(self.path(path.get_ref(), path.span())?);
        }
        self.check_rule(written, &rule)?;
        Ok(rule)
    }

    /// Refuses keys that could not be enforced in this rule.
    fn check_rule(&self, written: &file::Rule, rule: &Rule) -> Result<(), Error> {
        let refuse = |place: Option<Range<usize>>, problem: &str, hint: &str| {
            Err(self
                .source
                .error(place.unwrap_or_else(|| written.host.span()), problem, hint))
        };
        let fetches = rule.when_tainted == WhenTainted::Fetch;
        if fetches && rule.host.exact().is_none() {
            return refuse(
                span(written.when_tainted.as_ref()),
                "\"fetch\" needs an exact host, since anyone may own a name under a wildcard",
                "write one rule for each host",
            );
        }
        if !rule.secrets.is_empty() && rule.host.exact().is_none() {
            return refuse(
                span(written.secrets.as_ref()),
                "`secrets` needs an exact host, since anyone may own a name under a wildcard",
                "write one rule for each host",
            );
        }
        let lists_places = !rule.headers.is_empty() || !rule.parameters.is_empty();
        if lists_places && rule.secrets.is_empty() {
            return refuse(
                span(written.headers.as_ref()).or(span(written.parameters.as_ref())),
                "this says where a secret may stand, but the rule names no secret",
                "add `secrets = [\"NAME\"]`; the places of a [[credential]] are listed there",
            );
        }
        if !rule.hosted.is_empty() && rule.api.is_none() {
            return refuse(
                span(written.hosted.as_ref()),
                "`hosted` has no meaning without `api`",
                "add `api = \"anthropic\"`, \"openai\" or \"gemini\"",
            );
        }
        if rule.protocol != Protocol::Tcp {
            return Ok(());
        }
        let http_only = [
            (
                !rule.methods.is_empty(),
                span(written.methods.as_ref()),
                "`methods`",
            ),
            (
                !rule.paths.is_empty(),
                span(written.paths.as_ref()),
                "`paths`",
            ),
            (
                !rule.headers.is_empty(),
                span(written.headers.as_ref()),
                "`headers`",
            ),
            (
                !rule.parameters.is_empty(),
                span(written.parameters.as_ref()),
                "`parameters`",
            ),
            (rule.api.is_some(), span(written.api.as_ref()), "`api`"),
            (fetches, span(written.when_tainted.as_ref()), "\"fetch\""),
            (
                rule.on_secret == OnSecret::Redact,
                span(written.on_secret.as_ref()),
                "\"redact\"",
            ),
            (
                rule.ca_file.is_some(),
                span(written.ca_file.as_ref()),
                "`ca_file`",
            ),
        ];
        match http_only.into_iter().find(|(used, ..)| *used) {
            Some((_, place, what)) => refuse(
                place,
                &format!("{what} has no meaning for plain TCP"),
                "remove it, or set `protocol` to \"https\"",
            ),
            None => Ok(()),
        }
    }

    /// A credential replaces an inherited credential or plain variable of the same name.
    pub(super) fn credentials(
        &self,
        own: Vec<file::Credential>,
        profile: &mut Profile,
    ) -> Result<(), Error> {
        profile.credentials.retain(|inherited| {
            own.iter()
                .all(|written| *written.env.get_ref() != inherited.env)
        });
        for written in own {
            let env = written.env.get_ref().clone();
            if profile.credentials.iter().any(|other| other.env == env) {
                return Err(self.source.error(
                    written.env.span(),
                    format!("two credentials use the variable {env}"),
                    "give each its own variable, or list all the hosts in one",
                ));
            }
            profile.env.remove(&env);
            let from = match written.from.get_ref() {
                CredentialSource::Command(words) => {
                    CredentialSource::Command(self.command(words, written.from.span())?)
                }
                CredentialSource::File(path) => {
                    CredentialSource::File(self.path(path, written.from.span())?)
                }
                CredentialSource::Env(name) => CredentialSource::Env(name.clone()),
            };
            let revoke = written
                .revoke
                .map(|words| self.command(words.get_ref(), words.span()))
                .transpose()?;
            let hosts = self.list(written.hosts, "name the hosts that may get this credential")?;
            let mut logins = profile.remotes.iter().flat_map(|remote| &remote.credential);
            if hosts.is_none() && !logins.any(|login| *login == env) {
                return Err(self.source.error(
                    written.env.span(),
                    format!("the credential {env} lacks `hosts`"),
                    "name the hosts that may get it, or make it the `credential` of a [[remote]]",
                ));
            }
            profile.credentials.push(Credential {
                env,
                from,
                revoke,
                hosts: hosts.unwrap_or_default(),
                headers: written.headers.iter().map(ToString::to_string).collect(),
                parameters: written.parameters.iter().map(ToString::to_string).collect(),
                ttl: written.ttl,
            });
        }
        Ok(())
    }

    /// A relative program is taken from beside the profile, never from the directory that doberman runs in.
    fn command(&self, words: &[String], span: Range<usize>) -> Result<Vec<String>, Error> {
        let mut words = words.to_vec();
        match words.first_mut() {
            Some(program) if program.contains('/') => {
                *program = self
                    .path(Path::new(program), span)?
                    .to_string_lossy()
                    .into_owned();
            }
            Some(program) if !program.is_empty() => {}
            _ => {
                return Err(self.source.error(
                    span,
                    "this command has no program",
                    "list the program and its arguments, as in [\"gh\", \"auth\", \"token\"]",
                ));
            }
        }
        Ok(words)
    }
}
