//! A cloud's URLs, which name the customer's resource, project, location or region.

use std::sync::Arc;

use super::UNREAD_URL;
use crate::config::clouds;
use crate::config::context::Context;
use crate::config::error::{Checked, Under, refuse};
use crate::config::schema::ProviderFile;
use crate::config::{Credential, Grant, IdentitySource, Key, OAuthGrant, Proof, Url};

/// Fills the gaps in the URLs of `file`, the provider with its preset. `own` is what the user wrote.
pub(super) fn fill(
    file: &mut ProviderFile,
    own: &ProviderFile,
    preset_url: Option<&str>,
    keys: &[Arc<Key>],
    context: &mut Context<'_>,
) -> Checked<()> {
    let mut project = file
        .project
        .clone()
        .or_else(|| keys.iter().find_map(|key| project_of(key)));
    if own.region.is_none() && keys.iter().any(|key| is_aws_identity(key)) {
        // The preset's region would send prompts elsewhere than the machine's own.
        let variables = ["AWS_REGION", "AWS_DEFAULT_REGION"];
        file.region = variables.iter().find_map(|it| context.reference_to(it));
    }
    if project.is_none() && own.keys.iter().any(|key| key.0.asks_for_googles_default()) {
        project = context.reference_to("GOOGLE_CLOUD_PROJECT");
    }
    // A key that is unread may be one that signs for a region, or that names its project.
    if context.skip_secrets {
        project.get_or_insert_with(|| "unread".into());
    } else {
        check_used(file, own, preset_url, keys)?;
    }
    let mut read = |name: &'static str, setting: Option<String>| {
        let value = setting
            .map(|setting| context.value_or(&setting, "unread").and_then(word))
            .transpose();
        value
            .under(name)
            .map(|value| (name, value.map(|value| value.to_lowercase())))
    };
    let settings = [
        read("resource", file.resource.clone())?,
        read("project", project)?,
        read("location", file.location.clone())?,
        read("region", file.region.clone())?,
    ];
    let [.., (_, location), (_, region)] = &settings;
    file.region.clone_from(region);

    match (&own.base_url, preset_url.filter(|url| url.contains('{'))) {
        (Some(url), Some(template)) => move_to(
            &context.value_or(url, UNREAD_URL).under("base_url")?,
            template,
            file,
        ),
        (None, _)
            if let Some(url) = location.as_ref().and_then(|it| file.location_urls.get(it)) =>
        {
            file.base_url = Some(url.clone());
        }
        _ => {}
    }
    let endpoints = file
        .endpoints
        .values_mut()
        .map(|endpoint| &mut endpoint.base_url);
    for url in endpoints.chain([&mut file.base_url]).flatten() {
        for (name, value) in &settings {
            let gap = format!("{{{name}}}");
            match value {
                Some(value) => *url = url.replace(&gap, value),
                None if url.contains(&gap) => return missing(name),
                None => {}
            }
        }
    }
    Ok(())
}

/// Refuses a setting that nothing reads, and an `aws` key without a region.
fn check_used(
    file: &ProviderFile,
    own: &ProviderFile,
    preset_url: Option<&str>,
    keys: &[Arc<Key>],
) -> Checked<()> {
    let signs = keys.iter().any(|key| {
        matches!(key.credential.as_deref(), Some(Credential::Aws(_))) || is_aws_identity(key)
    });
    if signs && file.region.is_none() {
        return refuse(r#"an `aws` key signs for a region; add one, such as region = "us-east-1""#);
    }
    let endpoints = file
        .endpoints
        .values()
        .map(|endpoint| endpoint.base_url.as_deref());
    let urls: String = endpoints
        .chain([file.base_url.as_deref(), preset_url])
        .flatten()
        .collect();
    let given = [
        ("resource", own.resource.is_some()),
        ("project", own.project.is_some()),
        ("location", own.location.is_some()),
        ("region", own.region.is_some() && !signs),
    ];
    match given
        .iter()
        .find(|(name, is_set)| *is_set && !urls.contains(&format!("{{{name}}}")))
    {
        Some((name, _)) => refuse(format!(
            "none of this provider's URLs has {{{name}}}; remove it"
        ))
        .under(*name),
        None => Ok(()),
    }
}

/// A name that goes into a host or a path, and can't lead out of its place there.
pub(super) fn word(text: String) -> Checked<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if text.starts_with(char::is_alphanumeric) && text.chars().all(is_legal) {
        return Ok(text);
    }
    refuse("expected a name of letters, digits and hyphens; a whole URL goes in `base_url`")
}

fn is_aws_identity(key: &Key) -> bool {
    matches!(key.grant(), Some(Grant::Cloud(it)) if matches!(it.source, IdentitySource::Aws { .. }))
}

fn project_of(key: &Key) -> Option<String> {
    match key.grant()? {
        Grant::OAuth(OAuthGrant {
            proof: Proof::ServiceAccount(account),
            ..
        }) => account.project.clone(),
        _ => None,
    }
}

/// A cloud's console shows a bare host, so that keeps the preset's path.
fn move_to(url: &str, template: &str, file: &mut ProviderFile) {
    if let Ok(Url {
        origin,
        path,
        query,
    }) = Url::parse(url)
        && path == "/"
    {
        let path = path_of(template);
        let query = query.unwrap_or_default();
        file.base_url = Some(format!(
            "{}://{}{path}?{query}",
            origin.scheme(),
            origin.authority
        ));
    }
}

pub(super) fn path_of(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.find('/')
        .and_then(|at| rest.get(at..))
        .unwrap_or_default()
}

fn missing(name: &str) -> Checked<()> {
    let variable =
        clouds::variable_for(name).map(|it| format!(" (without a config file, set {it})"));
    refuse(format!(
        "its URL needs a {name}; add {name} = \"...\"{}",
        variable.unwrap_or_default()
    ))
}
