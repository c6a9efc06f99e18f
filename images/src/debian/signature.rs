//! Checks the signature on a mirror's `InRelease`.

use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::Signature;

use crate::error::Cause;

const STRONG_HASHES: [HashAlgorithm; 3] = [
    HashAlgorithm::Sha256,
    HashAlgorithm::Sha384,
    HashAlgorithm::Sha512,
];

/// The text that a key of `keyring` has signed, and nothing that stands around it.
pub(super) fn signed_text(document: &[u8], keyring: &[u8]) -> Result<String, Cause> {
    let (message, _) =
        CleartextSignedMessage::from_armor(document).map_err(|_| "it is not signed")?;
    let text = message.signed_text();
    let (keys, _) = SignedPublicKey::from_reader_many(keyring)?;
    // A key of a kind that is unknown here signs nothing, and spoils no other.
    for key in keys.flatten().filter(|key| !is_revoked(key)) {
        let mut signatures = message.signatures().iter().filter(|it| is_strong(it));
        if signatures.any(|signature| has_signed(&key, signature, &text)) {
            return Ok(text);
        }
    }
    Err("no key in the image's keyring has signed it".into())
}

fn is_revoked(key: &SignedPublicKey) -> bool {
    !key.details.revocation_signatures.is_empty()
}

fn is_strong(signature: &Signature) -> bool {
    let hash = signature.hash_alg();
    hash.is_some_and(|hash| STRONG_HASHES.contains(&hash))
}

fn has_signed(key: &SignedPublicKey, signature: &Signature, text: &str) -> bool {
    let mut subkeys = key.public_subkeys.iter();
    signature.verify(key, text.as_bytes()).is_ok()
        || subkeys.any(|subkey| signature.verify(subkey, text.as_bytes()).is_ok())
}
