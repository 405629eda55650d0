//! AWS Signature Version 4.

use futures_util::FutureExt;
use pingora::http::RequestHeader;
use pingora::{ErrorType, OkOrErr, OrErr};
use reqsign_aws_v4::{Credential, PercentEncodingMode, RequestSigner};
use reqsign_core::{Context, SignRequest};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::crypto::Ring;
use crate::config::AwsKey;

const UNSIGNED: ErrorType = ErrorType::Custom("the call can't be signed");

/// Signs a head that is otherwise complete. `region` is for a host that names none.
pub fn sign(
    head: &mut RequestHeader,
    body: &[u8],
    key: &AwsKey,
    host: &str,
    region: &str,
) -> pingora::Result<()> {
    // Only these headers are signed, as others may change on the way.
    let mut request = http::Request::builder()
        .method(&head.method)
        .uri(format!("https://unused.invalid{}", head.uri))
        .header("x-amz-content-sha256", hex::encode(Sha256::digest(body)));
    for name in ["host", "content-type"] {
        if let Some(value) = head.headers.get(name) {
            request = request.header(name, value);
        }
    }
    let (mut parts, ()) = request.body(()).or_err(UNSIGNED, "SigV4")?.into_parts();

    let service = if host.contains("bedrock-mantle") {
        "bedrock-mantle"
    } else {
        "bedrock"
    };
    let signer = RequestSigner::new(service, region_of(host).unwrap_or(region))
        .with_percent_encoding_mode(PercentEncodingMode::Double);
    let credential = Credential {
        access_key_id: key.access_key_id.clone(),
        secret_access_key: key.secret_access_key.expose_secret().to_owned(),
        session_token: key
            .session_token
            .as_ref()
            .map(|it| it.expose_secret().to_owned()),
        expires_in: None,
    };
    let context = Context::new().with_crypto(Ring);
    // Signing does no I/O, so the future is ready at once.
    let signed = signer.sign_request(&context, &mut parts, Some(&credential), None);
    signed
        .now_or_never()
        .and_then(Result::ok)
        .or_err(UNSIGNED, "SigV4")?;
    let mut headers = parts.headers.iter();
    headers.try_for_each(|(name, value)| head.insert_header(name, value))
}

/// The label after the service's, as in `bedrock-runtime.eu-west-1.amazonaws.com`.
fn region_of(host: &str) -> Option<&str> {
    let is_aws = host.contains(".amazonaws.com") || host.ends_with(".api.aws");
    host.split('.')
        .skip_while(|label| !label.starts_with("bedrock"))
        .nth(1)
        .filter(|_| is_aws)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_aws_host_names_the_region() {
        assert_eq!(
            region_of("bedrock-runtime.eu-west-1.amazonaws.com"),
            Some("eu-west-1")
        );
        assert_eq!(
            region_of("vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com"),
            Some("us-west-2")
        );
        assert_eq!(
            region_of("bedrock-mantle.us-east-2.api.aws"),
            Some("us-east-2")
        );
        assert_eq!(region_of("bedrock.corp.example"), None);
    }
}
