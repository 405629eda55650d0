//! Encrypts a value under a key that follows from a secret: a token for other gateways, or a record
//! of a conversation.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Cipher(LessSafeKey);

impl Cipher {
    /// Each `purpose` gets a key of its own.
    pub fn new(secret: &[u8], purpose: &str) -> Option<Self> {
        let root = Salt::new(HKDF_SHA256, b"keyweir seal").extract(secret);
        let info = [purpose.as_bytes()];
        Some(Self(LessSafeKey::new(UnboundKey::from(
            root.expand(&info, &AES_256_GCM).ok()?,
        ))))
    }

    pub fn encrypt(&self, value: &impl Serialize) -> Option<String> {
        let mut nonce = [0; NONCE_LEN];
        let mut body = serde_json::to_vec(value).ok()?;
        SystemRandom::new().fill(&mut nonce).ok()?;
        let once = Nonce::assume_unique_for_key(nonce);
        self.0
            .seal_in_place_append_tag(once, Aad::empty(), &mut body)
            .ok()?;
        Some(BASE64_STANDARD.encode([&nonce[..], &body].concat()))
    }

    /// `None` if it was encrypted with another key, or has been changed.
    pub fn decrypt<T: DeserializeOwned>(&self, encrypted: &str) -> Option<T> {
        let mut bytes = BASE64_STANDARD.decode(encrypted).ok()?;
        let (nonce, body) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        serde_json::from_slice(self.0.open_in_place(nonce, Aad::empty(), body).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_and_purpose_open_it() {
        let cipher = |secret: &str, purpose| Cipher::new(secret.as_bytes(), purpose).unwrap();
        let encrypted = cipher("a", "access").encrypt(&"token").unwrap();
        assert_eq!(
            cipher("a", "access").decrypt(&encrypted),
            Some("token".to_owned())
        );
        assert_eq!(cipher("b", "access").decrypt::<String>(&encrypted), None);
        assert_eq!(cipher("a", "refresh").decrypt::<String>(&encrypted), None);
        assert_eq!(
            cipher("a", "access").decrypt::<String>(&encrypted[4..]),
            None
        );
        assert_ne!(cipher("a", "access").encrypt(&"token").unwrap(), encrypted);
    }
}
