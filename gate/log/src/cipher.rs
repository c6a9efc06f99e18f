//! Encrypts what must be stored and must not be readable there.

use std::io;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// ChaCha20-Poly1305, with a random nonce before each message.
#[derive(Clone)]
pub struct Cipher(LessSafeKey);

impl Cipher {
    pub(crate) fn new(key: &[u8; 32]) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key).expect("the key has the right length");
        Self(LessSafeKey::new(key))
    }

    /// The result opens only with the same `context`.
    pub fn encrypt(&self, context: &[u8], mut message: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce).map_err(io::Error::other)?;
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0
            .seal_in_place_append_tag(unique, Aad::from(context), &mut message)
            .map_err(|_| io::ErrorKind::FileTooLarge)?;
        Ok([&nonce[..], &message].concat())
    }

    /// None if it was changed, or is of another key or context.
    pub fn decrypt(&self, context: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = encrypted.split_first_chunk()?;
        let mut message = rest.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self
            .0
            .open_in_place(nonce, Aad::from(context), &mut message);
        let length = opened.ok()?.len();
        message.truncate(length);
        Some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_whole_and_with_its_key_and_context() {
        let cipher = Cipher::new(&[1; 32]);
        let encrypted = cipher.encrypt(b"here", b"message".to_vec()).unwrap();
        assert_eq!(cipher.decrypt(b"here", &encrypted).unwrap(), b"message");
        assert_eq!(cipher.decrypt(b"there", &encrypted), None);
        assert_eq!(cipher.decrypt(b"here", &encrypted[1..]), None);
        assert_eq!(Cipher::new(&[2; 32]).decrypt(b"here", &encrypted), None);
    }
}
