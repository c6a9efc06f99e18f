//! Pulls an image from a registry. Every byte is checked against its digest before it is stored.
//!
//! A busy registry is asked again, and a download that is cut goes on where it ended.

use std::net::IpAddr;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{BlobResponse, ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use oci_spec::image::{Descriptor, ImageManifest};

use super::login::stored_login;
use super::manifest::{self, MAX_INDEX_DEPTH, Target};
use super::retry::{Setback, patiently};
use super::{Fetched, config, document};
use crate::digest::Digest;
use crate::error::{Cause, Error};
use crate::network;
use crate::progress::Progress;
use crate::store::{BLOB, BLOBS, BlobWriter, Lease, Store};

const ACCEPTED: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const PARALLEL_LAYERS: usize = 3;
const NOT_FOUND: u16 = 404;
/// A timeout, too many requests, and a server's or a gateway's failures.
const PASSING_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

pub(crate) fn pull(store: &Store, reference: &Reference) -> Result<Fetched, Error> {
    let login = stored_login(reference, store.programs());
    network::block_on(async || {
        let mut registry = Registry::new(store, reference, &login, ClientProtocol::Https)?;
        let mut reached = registry.log_in().await;
        // Like Docker, take plain HTTP from this machine and from no other.
        if matches!(reached, Err(Error::Pull { .. })) && is_loopback(reference.registry()) {
            registry = Registry::new(store, reference, &login, ClientProtocol::Http)?;
            reached = registry.log_in().await;
        }
        reached?;
        registry.image().await
    })
}

struct Registry<'a> {
    store: &'a Store,
    reference: &'a Reference,
    client: Client,
    login: &'a RegistryAuth,
}

impl<'a> Registry<'a> {
    fn new(
        store: &'a Store,
        reference: &'a Reference,
        login: &'a RegistryAuth,
        protocol: ClientProtocol,
    ) -> Result<Self, Error> {
        let client = Client::try_from(ClientConfig {
            protocol,
            user_agent: network::USER_AGENT,
            connect_timeout: Some(network::CONNECT_TIMEOUT),
            read_timeout: Some(network::READ_TIMEOUT),
            ..ClientConfig::default()
        });
        let client = client.map_err(|source| Error::Pull {
            name: reference.whole(),
            source: source.into(),
        })?;
        Ok(Self {
            store,
            reference,
            client,
            login,
        })
    }

    async fn log_in(&self) -> Result<(), Error> {
        tracing::debug!(registry = ?self.reference.registry(), "logging in");
        patiently(self.store.notices(), async || {
            let operation = RegistryOperation::Pull;
            match self
                .client
                .auth(self.reference, self.login, operation)
                .await
            {
                Ok(_) => Ok(()),
                // A wrong name or a machine that is offline must not take long to be told.
                Err(Failure::RequestError(error)) if error.is_connect() => {
                    Err(self.failed(error.without_url()).into())
                }
                Err(failure) => Err(self.setback(failure)),
            }
        })
        .await
    }

    async fn image(&self) -> Result<Fetched, Error> {
        let mut bytes = self.document(self.reference).await?;
        let digest = Digest::of(&bytes);
        for _ in 0..MAX_INDEX_DEPTH {
            match Target::parse(&bytes)? {
                Target::Index { chosen } => {
                    let next = self.reference.clone_with_digest(chosen.into());
                    bytes = self.document(&next).await?;
                }
                Target::Manifest(found) => {
                    return Ok(Fetched {
                        digest,
                        manifest: bytes,
                        _blobs: self.blobs(&found).await?,
                    });
                }
            }
        }
        Err(manifest::too_deep())
    }

    async fn document(&self, reference: &Reference) -> Result<Vec<u8>, Error> {
        tracing::debug!(reference = ?reference.whole(), "fetching a manifest");
        let pull = patiently(self.store.notices(), async || {
            let pull = self
                .client
                .pull_manifest_raw(reference, self.login, &ACCEPTED);
            pull.await.map_err(|failure| self.setback(failure))
        });
        let (bytes, _) = pull.await?;
        document::check_size(bytes.len() as u64)?;
        if let Some(expected) = reference.digest() {
            Error::check_digest("the manifest", expected.parse()?, Digest::of(&bytes))?;
        }
        Ok(bytes.into())
    }

    async fn blobs(&self, image: &ImageManifest) -> Result<Vec<Lease>, Error> {
        let sizes = manifest::blobs(image).map(Descriptor::size);
        let total = sizes.fold(0, u64::saturating_add);
        let progress = Progress::start(self.store.notices(), "downloading", total);
        // An image for another platform is refused before its layers are fetched.
        let config_blob = self.blob(image.config(), &progress).await?;
        config::check_platform(&document::parse_config(&config_blob.read(BLOB)?)?)?;

        let layers = stream::iter(image.layers()).map(|layer| self.blob(layer, &progress));
        let layers = layers.buffer_unordered(PARALLEL_LAYERS);
        let mut blobs: Vec<_> = layers.try_collect().await?;
        blobs.push(config_blob);
        Ok(blobs)
    }

    async fn blob(&self, blob: &Descriptor, progress: &Progress<'_>) -> Result<Lease, Error> {
        let digest = manifest::digest(blob)?;
        if let Some(stored) = self.store.pinned_if_intact(BLOBS, digest)? {
            progress.advance(blob.size());
            return Ok(stored);
        }
        tracing::debug!(%digest, bytes = blob.size(), "fetching a blob");
        let mut writer = self.store.blob_writer()?;
        writer.limit(blob.size())?;
        patiently(self.store.notices(), async || {
            self.download_rest(blob, &mut writer, progress).await
        })
        .await?;
        writer.expect(digest, &format!("blob {digest}"))?;
        tracing::debug!(%digest, "fetched a blob");
        writer.finish()
    }

    /// Asks for what `writer` lacks. A registry that knows no ranges sends all again.
    async fn download_rest(
        &self,
        blob: &Descriptor,
        writer: &mut BlobWriter,
        progress: &Progress<'_>,
    ) -> Result<(), Setback> {
        let name = blob.digest().to_string();
        let had = writer.size();
        let response = if had == 0 {
            let pull = self.client.pull_blob_stream(self.reference, name.as_str());
            pull.await.map(BlobResponse::Full)
        } else {
            self.client
                .pull_blob_stream_partial(self.reference, name.as_str(), had, None)
                .await
        };
        let mut chunks = match response.map_err(|failure| self.setback(failure))? {
            BlobResponse::Partial(rest) => rest.stream,
            BlobResponse::Full(whole) => {
                progress.take_back(had);
                writer.start_again()?;
                whole.stream
            }
        };
        let is_resumed = writer.size() == had;
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Ok(chunk) => {
                    writer.write(&chunk)?;
                    progress.advance(chunk.len() as u64);
                }
                // Whether the bytes are whole and right is checked next, with both digests at hand.
                Err(_) => break,
            }
        }
        let size = writer.size();
        if size == blob.size() {
            return Ok(());
        }
        // A redirect's URL may be signed, so the library's own error is not shown.
        let cut = self.failed(format!(
            "the download of blob {name} was cut after {size} bytes"
        ));
        if is_resumed && size > had {
            return Err(Setback::Advanced(cut));
        }
        Err(Setback::Passing(cut))
    }

    fn setback(&self, failure: Failure) -> Setback {
        if may_pass(&failure) {
            return Setback::Passing(self.explain(failure));
        }
        Setback::Final(self.explain(failure))
    }

    fn explain(&self, failure: Failure) -> Error {
        let name = self.reference.whole();
        if is_unknown_image(&failure) {
            return Error::UnknownImage { name };
        }
        if is_refused_login(&failure) {
            let login = match self.login {
                RegistryAuth::Anonymous => "access without a login",
                _ => "your login",
            };
            return Error::Login {
                name,
                registry: self.reference.registry().into(),
                login,
            };
        }
        match failure {
            Failure::DigestError(DigestError::VerificationError { expected, actual }) => {
                match (expected.parse(), actual.parse()) {
                    (Ok(expected), Ok(actual)) => Error::WrongDigest {
                        what: name,
                        expected,
                        actual,
                    },
                    (Err(error), _) | (_, Err(error)) => Error::BadDigest(error),
                }
            }
            Failure::RequestError(error) => self.failed(error.without_url()),
            other => self.failed(other),
        }
    }

    fn failed(&self, source: impl Into<Cause>) -> Error {
        Error::Pull {
            name: self.reference.whole(),
            source: source.into(),
        }
    }
}

fn error_code(failure: &Failure) -> Option<&OciErrorCode> {
    let Failure::RegistryError { envelope, .. } = failure else {
        return None;
    };
    Some(&envelope.errors.first()?.code)
}

fn is_unknown_image(failure: &Failure) -> bool {
    use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
    match failure {
        Failure::ServerError { code, .. } => *code == NOT_FOUND,
        other => matches!(
            error_code(other),
            Some(ManifestUnknown | NameUnknown | NotFound)
        ),
    }
}

fn is_refused_login(failure: &Failure) -> bool {
    use OciErrorCode::{Denied, Unauthorized};
    match failure {
        Failure::AuthenticationFailure(_) | Failure::UnauthorizedError { .. } => true,
        other => matches!(error_code(other), Some(Denied | Unauthorized)),
    }
}

fn may_pass(failure: &Failure) -> bool {
    match failure {
        Failure::RequestError(error) => !error.is_builder() && !error.is_redirect(),
        Failure::ServerError { code, .. } => PASSING_STATUSES.contains(code),
        other => matches!(error_code(other), Some(OciErrorCode::Toomanyrequests)),
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_machine_may_speak_plain_http() {
        assert!(
            ["localhost", "localhost:5000", "127.0.0.1:5000"]
                .into_iter()
                .all(super::is_loopback)
        );
        assert!(
            ![
                "localhost.example.com",
                "127.0.0.1.example.com:80",
                "10.0.0.1"
            ]
            .into_iter()
            .any(super::is_loopback)
        );
    }
}
