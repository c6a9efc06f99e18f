//! Git remotes, and how they override inherited ones.

use super::{Layer, set};
use crate::{Error, Profile, Remote, Storage, file};

/// Room for a mail address.
const MAX_USER_BYTES: usize = 128;

impl Layer<'_> {
    /// A remote for an inherited repository replaces that one, and keeps the keys that it leaves out.
    pub(super) fn remotes(&self, own: &[file::Remote], profile: &mut Profile) -> Result<(), Error> {
        let mut resolved: Vec<Remote> = Vec::new();
        for written in own {
            let url = written.url.get_ref();
            let is_same = |other: &Remote| other.url.is_same_repository(url);
            if resolved.iter().any(is_same) {
                return Err(self.source.error(
                    written.url.span(),
                    "two remotes name this repository",
                    "list all its branches in one",
                ));
            }
            let base = match profile.remotes.iter().position(is_same) {
                Some(place) => profile.remotes.remove(place),
                None => Remote::new(url.clone()),
            };
            resolved.push(self.remote(written, base)?);
        }
        profile.remotes.splice(..0, resolved);
        Ok(())
    }

    fn remote(&self, written: &file::Remote, mut remote: Remote) -> Result<Remote, Error> {
        remote.url = written.url.get_ref().clone();
        set(&mut remote.push, written.push.clone());
        set(&mut remote.ask, written.ask);
        set(&mut remote.when_tainted, written.when_tainted);
        set(&mut remote.sensitive, written.sensitive);
        remote.wait = written.wait.or(remote.wait);
        remote.max_response = written.max_response.or(remote.max_response);
        remote.timeout = written.timeout.or(remote.timeout);
        remote.address = written.address.map(|address| address.0).or(remote.address);
        if let Some(variable) = &written.credential {
            remote.credential = Some(variable.get_ref().clone());
        }
        if let Some(user) = &written.user {
            remote.user = self.user(user)?;
        }
        if let Some(path) = &written.ca_file {
            remote.ca_file = Some(self.path(path.get_ref(), path.span())?);
        }
        if let Some(hosts) = &written.storage {
            let hosts = hosts.iter().map(|host| self.storage(host));
            remote.storage = hosts.collect::<Result<_, _>>()?;
        }
        Ok(remote)
    }

    fn user(&self, written: &toml::Spanned<String>) -> Result<String, Error> {
        let user = written.get_ref();
        let breaks_login = |character: char| character == ':' || character.is_control();
        if user.len() > MAX_USER_BYTES || user.contains(breaks_login) {
            return Err(self.source.error(
                written.span(),
                "this is not a user name",
                "give the name alone; the password comes from `credential`",
            ));
        }
        Ok(user.clone())
    }

    fn storage(&self, written: &file::Storage) -> Result<Storage, Error> {
        let port = self.number("port", written.port.as_ref(), 1..=u16::MAX)?;
        let ca_file = written.ca_file.as_ref();
        let ca_file = ca_file.map(|path| self.path(path.get_ref(), path.span()));
        Ok(Storage {
            host: written.host.clone(),
            port: port.unwrap_or(443),
            address: written.address.map(|address| address.0),
            ca_file: ca_file.transpose()?,
        })
    }

    /// Each remote's `credential` must be there, in this file or in one that it extends.
    pub(super) fn check_logins(
        &self,
        own: &[file::Remote],
        profile: &Profile,
    ) -> Result<(), Error> {
        let known = || profile.credentials.iter().map(|known| known.env.as_str());
        for variable in own.iter().filter_map(|remote| remote.credential.as_ref()) {
            let name = variable.get_ref().as_str();
            if known().any(|known| known == name) {
                continue;
            }
            let hint = match known().collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => format!("add a [[credential]] with `env = \"{name}\"`"),
                some => format!("the profile has {some}"),
            };
            let problem = format!("no [[credential]] has the variable {name}");
            return Err(self.source.error(variable.span(), problem, hint));
        }
        Ok(())
    }
}
