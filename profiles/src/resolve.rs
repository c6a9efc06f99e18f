//! Laying one file over the profile that it extends, with the checks that need more than one value.

mod network;
mod remotes;

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use toml::Spanned;

use crate::error::Source;
use crate::file::{self, File};
use crate::{Error, Limits, Mount, Profile, Published, Setup, Size, WhenTainted};

/// Firecracker's limit.
const CPUS: RangeInclusive<u32> = 1..=32;
/// Linux's limit.
const PIDS: RangeInclusive<u32> = 1..=4_194_304;
/// Below these the guest cannot boot, or its file system cannot be made.
const LEAST_MEMORY: Size = Size::from_mebibytes(64);
const LEAST_DISK: Size = Size::from_mebibytes(1);

pub(crate) struct Layer<'a> {
    pub source: &'a Source,
    pub home: Option<&'a Path>,
}

fn set<T>(slot: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *slot = value;
    }
}

impl Layer<'_> {
    pub fn apply(&self, file: File, profile: &mut Profile) -> Result<(), Error> {
        set(
            &mut profile.image,
            file.image.map(|image| image.to_string()),
        );
        set(&mut profile.isolation, file.isolation);
        set(&mut profile.user, file.user);
        set(&mut profile.containers, file.containers);
        set(&mut profile.publish, file.publish);
        self.published(file.published, &mut profile.published)?;
        set(&mut profile.registries, file.registries);
        set(&mut profile.home, file.home.map(Some));
        set(&mut profile.unknown_hosts, file.unknown_hosts.map(Some));
        set(&mut profile.wait, file.wait.map(Some));
        profile
            .never_ask
            .extend(file.never_ask.into_iter().flatten());
        if let Some(commands) =
            self.list(file.commands, "leave `commands` out to allow every program")?
        {
            profile.commands = Some(commands.iter().map(ToString::to_string).collect());
        }
        self.limits(file.limits, &mut profile.limits)?;

        set(&mut profile.workspace.writable, file.workspace.writable);
        set(&mut profile.workspace.history, file.workspace.history);
        profile
            .workspace
            .include
            .extend(file.workspace.include.into_iter().flatten());
        profile
            .workspace
            .exclude
            .extend(file.workspace.exclude.into_iter().flatten());
        self.mounts(&file.mount, &mut profile.mounts)?;

        set(&mut profile.secrets.on_read, file.secrets.on_read);
        profile
            .secrets
            .paths
            .extend(file.secrets.paths.into_iter().flatten());
        profile
            .secrets
            .ignore
            .extend(file.secrets.ignore.into_iter().flatten());

        profile
            .secrets
            .sealed
            .extend(file.secrets.sealed.into_iter().flatten());

        set(&mut profile.output.artifacts, file.output.artifacts);
        set(&mut profile.output.max_size, file.output.max_size);
        set(&mut profile.output.mask, file.output.mask);

        self.setup(file.setup, &mut profile.setup)?;
        self.rules(&file.allow, &mut profile.allow)?;
        self.remotes(&file.remote, profile)?;
        self.credentials(file.credential, profile)?;
        self.check_logins(&file.remote, profile)?;
        for (name, value) in file.env {
            if value.get_ref().contains('\0') {
                return Err(self.source.error(
                    value.span(),
                    "a variable cannot hold a NUL",
                    "remove the \\u0000",
                ));
            }
            if profile
                .credentials
                .iter()
                .any(|credential| credential.env == name)
            {
                return Err(self.source.error(
                    value.span(),
                    format!("{name} is already the variable of a credential"),
                    "remove it from [env]: the guest gets a placeholder under that name",
                ));
            }
            profile.env.insert(name, value.into_inner());
        }
        Ok(())
    }

    fn published(&self, file: file::Published, published: &mut Published) -> Result<(), Error> {
        if let Some(choice) = file.when_tainted {
            if *choice.get_ref() == WhenTainted::Fetch {
                return Err(self.source.error(
                    choice.span(),
                    "\"fetch\" has no meaning for a published port, where the guest sends the response",
                    "write \"ask\", \"pass\" or \"block\"",
                ));
            }
            published.when_tainted = choice.into_inner();
        }
        set(&mut published.secrets, file.secrets);
        if let Some(csp) = file.csp {
            // A policy may be written over several lines, and a header has one.
            let words: Vec<_> = csp.get_ref().split_whitespace().collect();
            if !words.concat().bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(self.source.error(
                    csp.span(),
                    "a Content-Security-Policy holds only printable ASCII",
                    "write it as in \"default-src 'self' https://fonts.example.com\"",
                ));
            }
            published.csp = Some(words.join(" "));
        }
        Ok(())
    }

    /// A profile's own `run` or `detect` replaces the other, if that is inherited.
    fn setup(&self, file: file::Setup, setup: &mut Setup) -> Result<(), Error> {
        match (file.run, file.detect) {
            (Some(run), Some(true)) => {
                return Err(self.source.error(
                    run.span(),
                    "set-up has both `run` and `detect`",
                    "keep one; with `detect`, `inputs` adds files to those that it finds",
                ));
            }
            (Some(run), _) if run.get_ref().trim().is_empty() || run.get_ref().contains('\0') => {
                return Err(self.source.error(
                    run.span(),
                    "this is no command",
                    "write one such as \"npm ci\"; `detect = false` alone turns set-up off",
                ));
            }
            // The shell would take a carriage return for part of a word.
            (Some(run), _) => setup.replace(Some(run.get_ref().replace("\r\n", "\n"))),
            (None, Some(true)) if setup.detect => {}
            (None, Some(detect)) => {
                setup.replace(None);
                setup.detect = detect;
            }
            (None, None) => {}
        }
        setup.inputs.extend(file.inputs.into_iter().flatten());
        set(&mut setup.registries, file.registries);
        if let Some(secrets) = file.allow.iter().find_map(|rule| rule.secrets.as_ref()) {
            return Err(self.source.error(
                secrets.span(),
                "set-up sees no secret of the workspace",
                "remove `secrets`, and give the host a [[credential]]",
            ));
        }
        self.rules(&file.allow, &mut setup.allow)
    }

    fn limits(&self, file: file::Limits, limits: &mut Limits) -> Result<(), Error> {
        set(
            &mut limits.cpus,
            self.number("cpus", file.cpus.as_ref(), CPUS)?,
        );
        set(
            &mut limits.pids,
            self.number("pids", file.pids.as_ref(), PIDS)?,
        );
        set(
            &mut limits.memory,
            self.size("memory", file.memory, LEAST_MEMORY)?,
        );
        set(&mut limits.disk, self.size("disk", file.disk, LEAST_DISK)?);
        set(&mut limits.tmp, file.tmp);
        set(&mut limits.timeout, file.timeout);
        set(&mut limits.max_timeout, file.max_timeout.map(Some));
        Ok(())
    }

    fn mounts(&self, own: &[file::Mount], mounts: &mut Vec<Mount>) -> Result<(), Error> {
        mounts.retain(|inherited| {
            own.iter()
                .all(|mount| *mount.target.get_ref() != inherited.target)
        });
        for mount in own {
            let target = mount.target.get_ref().clone();
            if let Some(other) = mounts
                .iter()
                .find(|other| other.target.overlaps(target.as_str()))
            {
                return Err(self.source.error(
                    mount.target.span(),
                    format!("this overlaps the mount at {}", other.target),
                    "give each mount a place of its own",
                ));
            }
            mounts.push(Mount {
                source: self.path(mount.source.get_ref(), mount.source.span())?,
                target,
            });
        }
        Ok(())
    }

    fn number<T>(
        &self,
        key: &str,
        value: Option<&Spanned<i64>>,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Error>
    where
        T: TryFrom<i64> + PartialOrd + std::fmt::Display,
    {
        let Some(value) = value else { return Ok(None) };
        match T::try_from(*value.get_ref()) {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(self.source.error(
                value.span(),
                format!("`{key}` is out of range"),
                format!("give a number from {} to {}", range.start(), range.end()),
            )),
        }
    }

    fn size(
        &self,
        key: &str,
        value: Option<Spanned<Size>>,
        least: Size,
    ) -> Result<Option<Size>, Error> {
        match value {
            Some(size) if *size.get_ref() < least => Err(self.source.error(
                size.span(),
                format!("`{key}` is too small"),
                format!("give at least \"{least}\""),
            )),
            size => Ok(size.map(Spanned::into_inner)),
        }
    }

    /// An empty list could be read as "nothing" or as "anything", so it is refused.
    fn list<T>(&self, list: Option<Spanned<Vec<T>>>, hint: &str) -> Result<Option<Vec<T>>, Error> {
        match list {
            Some(list) if list.get_ref().is_empty() => {
                Err(self.source.error(list.span(), "this list is empty", hint))
            }
            list => Ok(list.map(Spanned::into_inner)),
        }
    }

    /// A path of the host, made absolute.
    fn path(&self, path: &Path, span: Range<usize>) -> Result<PathBuf, Error> {
        if path.as_os_str().is_empty() {
            return Err(self.source.error(
                span,
                "this path is empty",
                "give a path relative to the profile's file",
            ));
        }
        let joined = match (path.strip_prefix("~"), self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            (Ok(_), None) => {
                return Err(self.source.error(
                    span,
                    "there is no home directory for `~`",
                    "set HOME, or give a full path",
                ));
            }
            (Err(_), _) => self.source.directory.join(path),
        };
        Ok(joined.components().collect())
    }
}
