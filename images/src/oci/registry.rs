//! Pulls an image from a registry. Every byte is checked against its digest before it is stored.

use std::net::IpAddr;

use futures_util::{StreamExt, TryStreamExt, stream};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::login::stored_login;
use super::manifest::{Document, MANIFEST_TYPE, MAX_INDEX_DEPTH, check_document_size};
use super::{Config, Descriptor, Fetched, Manifest, parse};
use crate::progress::Progress;
use crate::store::{BLOB, BLOBS};
use crate::{Digest, Entry, Error, Store, network};

const ACCEPTED: [&str; 4] = [
    MANIFEST_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];
const PARALLEL_LAYERS: usize = 3;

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
        let token = self
            .client
            .auth(self.reference, self.login, RegistryOperation::Pull)
            .await;
        token.map(drop).map_err(|failure| self.explain(failure))
    }

    async fn image(&self) -> Result<Fetched, Error> {
        let mut bytes = self.document(self.reference).await?;
        let digest = Digest::of(&bytes);
        for _ in 0..MAX_INDEX_DEPTH {
            match Document::parse(&bytes)? {
                Document::Index(next) => {
                    bytes = self
                        .document(&self.reference.clone_with_digest(next.into()))
                        .await?;
                }
                Document::Manifest(manifest) => {
                    return Ok(Fetched {
                        digest,
                        _blobs: self.blobs(&manifest).await?,
                        manifest: bytes,
                    });
                }
            }
        }
        Err(super::too_deep())
    }

    async fn document(&self, reference: &Reference) -> Result<Vec<u8>, Error> {
        let pulled = self
            .client
            .pull_manifest_raw(reference, self.login, &ACCEPTED)
            .await;
        let (bytes, _) = pulled.map_err(|failure| self.explain(failure))?;
        check_document_size(bytes.len() as u64)?;
        match (
            reference.digest().map(str::parse).transpose()?,
            Digest::of(&bytes),
        ) {
            (Some(expected), actual) if expected != actual => Err(Error::WrongDigest {
                what: "the manifest".into(),
                expected,
                actual,
            }),
            _ => Ok(bytes.into()),
        }
    }

    async fn blobs(&self, manifest: &Manifest) -> Result<Vec<Entry>, Error> {
        let sizes = manifest.blobs().map(|blob| blob.size);
        let total = sizes.fold(0, u64::saturating_add);
        let progress = Progress::start(self.store.notices(), "downloading", total);
        let config = self.blob(&manifest.config, &progress).await?;
        parse::<Config>(&config.read(BLOB)?, "the image's configuration")?.check_platform()?;
        let layers = stream::iter(&manifest.layers).map(|layer| self.blob(layer, &progress));
        let mut blobs: Vec<_> = layers
            .buffer_unordered(PARALLEL_LAYERS)
            .try_collect()
            .await?;
        blobs.push(config);
        Ok(blobs)
    }

    async fn blob(&self, blob: &Descriptor, progress: &Progress<'_>) -> Result<Entry, Error> {
        if let Some(stored) = self.store.pinned_if_intact(BLOBS, blob.digest)? {
            progress.advance(blob.size);
            return Ok(stored);
        }
        let what = format!("blob {}", blob.digest);
        let mut writer = self.store.blob_writer()?;
        writer.limit(blob.size)?;
        // Only the digest is passed on: a descriptor's `urls` could send us anywhere.
        let chunks = self
            .client
            .pull_blob_stream(self.reference, blob.digest.to_string().as_str())
            .await;
        let mut chunks = chunks.map_err(|failure| self.explain(failure))?.stream;
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Ok(chunk) => {
                    writer.write(&chunk)?;
                    progress.advance(chunk.len() as u64);
                }
                Err(error)
                    if error
                        .get_ref()
                        .is_some_and(<dyn std::error::Error + Send + Sync>::is::<DigestError>) =>
                {
                    break;
                }
                // A redirect's URL may be signed, so the library's own error is not shown.
                Err(_) => {
                    let source = format!(
                        "the download of {what} was cut after {} bytes",
                        writer.size()
                    );
                    return Err(Error::Pull {
                        name: self.reference.whole(),
                        source: source.into(),
                    });
                }
            }
        }
        writer.expect(blob.digest, &what)?;
        writer.finish()
    }

    fn explain(&self, failure: Failure) -> Error {
        let name = self.reference.whole();
        let code = match &failure {
            Failure::RegistryError { envelope, .. } => {
                envelope.errors.first().map(|error| &error.code)
            }
            _ => None,
        };
        match (&failure, code) {
            (Failure::ServerError { code: 404, .. }, _)
            | (
                _,
                Some(
                    OciErrorCode::ManifestUnknown
                    | OciErrorCode::NameUnknown
                    | OciErrorCode::NotFound,
                ),
            ) => Error::UnknownImage { name },
            (Failure::AuthenticationFailure(_) | Failure::UnauthorizedError { .. }, _)
            | (_, Some(OciErrorCode::Denied | OciErrorCode::Unauthorized)) => {
                let login = if *self.login == RegistryAuth::Anonymous {
                    "access without a login"
                } else {
                    "your login"
                };
                Error::Login {
                    name,
                    registry: self.reference.registry().into(),
                    login,
                }
            }
            _ => match failure {
                Failure::DigestError(DigestError::VerificationError { expected, actual }) => {
                    match (expected.parse(), actual.parse()) {
                        (Ok(expected), Ok(actual)) => Error::WrongDigest {
                            what: name,
                            expected,
                            actual,
                        },
                        (Err(error), _) | (_, Err(error)) => error,
                    }
                }
                Failure::RequestError(error) => Error::Pull {
                    name,
                    source: error.without_url().into(),
                },
                other => Error::Pull {
                    name,
                    source: other.into(),
                },
            },
        }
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
