//! A provider's private certificate authorities.

use std::sync::Arc;

use pingora::utils::tls::WrappedX509;
use x509_parser::prelude::{FromDer, X509Certificate};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Debug)]
pub struct Authorities {
    /// Never empty.
    pub certificates: Arc<[WrappedX509]>,
    /// Keeps connections that these vouched for apart from others to the same address.
    pub fingerprint: u64,
}

impl Authorities {
    /// `None` if there is no certificate, or one is not valid DER.
    pub(super) fn new(certificates: Vec<Vec<u8>>) -> Option<Self> {
        let fingerprint = xxh3_64(&certificates.concat());
        let parsed = certificates.into_iter().map(|der| {
            WrappedX509::try_new(der, |der| X509Certificate::from_der(der).map(|it| it.1)).ok()
        });
        let certificates: Arc<[_]> = parsed.collect::<Option<_>>()?;
        (!certificates.is_empty()).then_some(Self { certificates, fingerprint })
    }
}
