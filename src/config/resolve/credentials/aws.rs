//! An `aws` key: an access key, or the identity that AWS's chain of credentials finds.

use super::{cloud_identity, optional, required};
use crate::config::context::Context;
use crate::config::error::{Checked, Under, refuse};
use crate::config::schema::AwsFile;
use crate::config::{AwsKey, Credential, IdentitySource};

pub(super) fn credential(file: &AwsFile, context: &mut Context<'_>) -> Checked<Credential> {
    if file.identity.is_none() && file.profile.is_none() {
        let secret = required(file.secret_access_key.clone(), "secret_access_key", context)?;
        return Ok(Credential::Aws(AwsKey {
            access_key_id: required(file.access_key_id.clone(), "access_key_id", context)?,
            secret_access_key: secret.into(),
            session_token: optional(&file.session_token, context).under("session_token")?,
        }));
    }
    let parts_of_a_key = [
        &file.access_key_id,
        &file.secret_access_key,
        &file.session_token,
    ];
    if parts_of_a_key.iter().any(|it| it.is_some()) {
        return refuse("it has both an access key and an identity or a profile; keep one");
    }
    let profile = file.profile.as_deref().map(|it| context.value(it));
    let profile = profile.transpose().under("profile")?;
    Ok(Credential::Grant(cloud_identity(
        IdentitySource::Aws { profile },
        context,
    )))
}
