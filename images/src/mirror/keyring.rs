//! The keys that may sign an archive.

use std::fs;
use std::path::Path;

use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm::{Sha256, Sha384, Sha512};
use pgp::packet::Signature;

use crate::error::{During, Error};

/// The automatic signing keys of Debian 12 and 13, from the package `debian-archive-keyring`.
const DEBIANS: &[u8] = include_bytes!("../../keys/debian-archive.asc");

pub(super) struct Keyring(Vec<SignedPublicKey>);

impl Keyring {
    pub fn debians() -> Self {
        Self::parse(DEBIANS).expect("a test reads these keys")
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&fs::read(path).during("read VMPROF_KEYRING,", path)?)
            .ok_or_else(|| Error::BadKeyring(path.into()))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (keys, _) = SignedPublicKey::from_reader_many(bytes).ok()?;
        let keys: Vec<_> = keys.flatten().collect();
        (!keys.is_empty()).then_some(Self(keys))
    }

    /// The text of a clear-signed message, if one of these keys has signed it.
    pub fn verified(&self, message: &[u8]) -> Option<String> {
        let (message, _) = CleartextSignedMessage::from_armor(message).ok()?;
        let text = message.signed_text();
        let is_ours = |signature: &Signature| {
            self.0.iter().any(|key| {
                let mut subkeys = key.public_subkeys.iter();
                signature.verify(key, text.as_bytes()).is_ok()
                    || subkeys.any(|subkey| signature.verify(subkey, text.as_bytes()).is_ok())
            })
        };
        let is_strong = |it: &&Signature| matches!(it.hash_alg(), Some(Sha256 | Sha384 | Sha512));
        let mut signatures = message.signatures().iter().filter(is_strong);
        signatures.any(is_ours).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use pgp::types::KeyDetails;

    use super::*;

    #[test]
    fn the_embedded_keys_are_debians() {
        let fingerprints = |keyring: Keyring| -> Vec<_> {
            let subkeys = keyring.0.iter().flat_map(|key| &key.public_subkeys);
            let primaries = keyring.0.iter().map(KeyDetails::fingerprint);
            primaries
                .chain(subkeys.map(KeyDetails::fingerprint))
                .collect()
        };
        let installed = Keyring::read("/usr/share/keyrings/debian-archive-keyring.gpg".as_ref());
        let (ours, installed) = (
            fingerprints(Keyring::debians()),
            fingerprints(installed.unwrap()),
        );
        assert_eq!(ours.len(), 8);
        assert!(ours.iter().all(|key| installed.contains(key)));
    }
}
