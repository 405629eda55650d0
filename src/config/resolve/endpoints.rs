//! Where a provider serves each format, from its base URL however that was pasted.

use http::HeaderName;

use super::UNREAD_URL;
use crate::config::context::Context;
use crate::config::error::{Checked, Problem, Under, refuse};
use crate::config::reader::read;
use crate::config::schema::{EndpointFile, ProviderFile, Table};
use crate::config::{Auth, Endpoint, Url};
use crate::wire::Format;

/// Paths that a user may leave on a URL copied from a provider's sample.
const CALLS: [&str; 5] = [
    "/chat/completions",
    "/completions",
    "/messages",
    "/responses",
    "/models",
];

/// `file` is the provider with its preset, and `own` is what the user wrote.
pub(super) fn resolve(
    file: &ProviderFile,
    own: &ProviderFile,
    context: &mut Context<'_>,
) -> Checked<Vec<Endpoint>> {
    let base = context
        .value_or(file.base_url.as_deref().unwrap_or_default(), UNREAD_URL)
        .under("base_url")?;
    let formats = file
        .format
        .clone()
        .unwrap_or_else(|| vec![implied_format(&base)]);
    if formats.is_empty() {
        return refuse(r#"name at least one format, such as "chat""#).under("format");
    }
    for name in own.endpoints.keys() {
        let served = format_named(name).and_then(|format| check_served(format, &formats));
        served.under(name.as_str()).under("endpoints")?;
    }
    let auth = file
        .auth
        .as_deref()
        .map(parse_auth)
        .transpose()
        .under("auth")?;
    let endpoint = |format| {
        let usual = locate(format, &base, auth.clone()).under("base_url")?;
        let is_ours = |name: &str| format_named(name).is_ok_and(|named| named == format);
        match file.endpoints.iter().find(|(name, _)| is_ours(name)) {
            Some((name, table)) => adjust(usual, table, context)
                .under(name.as_str())
                .under("endpoints"),
            None => Ok(usual),
        }
    };
    formats.into_iter().map(endpoint).collect()
}

/// Fits a preset's bare paths to the user's `base_url`. Under a prefix, such as that of a relay,
/// they get the same prefix; and the first format that the user names is at that URL itself.
pub(super) fn follow_base(preset: &mut Table, own: &ProviderFile, context: &mut Context<'_>) {
    let Some(base) = own
        .base_url
        .as_ref()
        .and_then(|url| context.value_or(url, UNREAD_URL).ok())
    else {
        return;
    };
    let path = |url: &str| {
        Url::parse(url)
            .map(|url| base_path(Format::Chat, &url.path))
            .ok()
    };
    let usual = preset.get("base_url").and_then(|url| path(url.as_str()?));
    let moved = path(&base).unwrap_or_default();
    let prefix = usual
        .and_then(|usual| moved.strip_suffix(&usual))
        .unwrap_or_default();
    let first = own
        .format
        .iter()
        .flatten()
        .next()
        .map(|format| format.name());
    let endpoints = preset
        .get_mut("endpoints")
        .and_then(|tables| tables.as_object_mut());
    for (format, table) in endpoints.into_iter().flatten() {
        let Some(table) = table.as_object_mut() else {
            continue;
        };
        match table
            .remove("base_url")
            .as_ref()
            .and_then(|url| url.as_str())
        {
            Some(url) if first != Some(format) => {
                let path = super::cloud::path_of(url);
                table.insert("base_url".into(), format!("{prefix}{path}").into());
            }
            _ => {}
        }
    }
}

pub(super) fn check_served(format: Format, served: &[Format]) -> Checked<()> {
    if served.contains(&format) {
        return Ok(());
    }
    refuse("the provider doesn't serve this format; add it to the provider's `format` list")
}

pub(super) fn header_name(name: &str) -> Checked<HeaderName> {
    name.trim()
        .parse()
        .or_else(|_| refuse("expected a header's name, such as x-api-key"))
}

fn format_named(name: &str) -> Checked<Format> {
    read(&name.into())
}

fn implied_format(base: &str) -> Format {
    let base = base.split('?').next().unwrap_or(base);
    match base.trim_end_matches('/').rsplit('/').next() {
        Some("messages") => Format::Anthropic,
        Some("responses") => Format::Responses,
        Some("chat") if base.contains("/api/chat") => Format::Ollama,
        _ => Format::Chat,
    }
}

fn parse_auth(text: &str) -> Checked<Auth> {
    match text.trim().to_lowercase().as_str() {
        "bearer" => Ok(Auth::Bearer),
        name if name.contains('-') || name.ends_with("key") || name == "authorization" => {
            header_name(name).map(Auth::Header)
        }
        _ => {
            refuse(r#"expected "bearer", or the header that carries the key, such as "x-api-key""#)
        }
    }
}

/// Applies one of the `endpoints` tables. A bare path stays on the provider's host.
fn adjust(
    mut usual: Endpoint,
    table: &EndpointFile,
    context: &mut Context<'_>,
) -> Checked<Endpoint> {
    if let Some(auth) = &table.auth {
        usual.auth = parse_auth(auth).under("auth")?;
    }
    if let Some(url) = &table.base_url {
        usual =
            moved(usual, context.value_or(url, UNREAD_URL).under("base_url")?).under("base_url")?;
    }
    Ok(Endpoint {
        paths: paths(table)?,
        named_only: table.named_only,
        ..usual
    })
}

fn paths(table: &EndpointFile) -> Checked<Option<[String; 2]>> {
    let checked = |path: &String| match path.starts_with('/')
        && path.bytes().all(|it| it.is_ascii_graphic())
    {
        true => Ok(path.clone()),
        false => refuse(r#"expected a path, such as "/models/{model}:predict""#),
    };
    match (&table.path, &table.stream_path) {
        (None, None) => Ok(None),
        (None, Some(_)) => refuse("add a `path` too").under("stream_path"),
        (Some(whole), stream) => Ok(Some([
            checked(whole).under("path")?,
            checked(stream.as_ref().unwrap_or(whole)).under("stream_path")?,
        ])),
    }
}

fn moved(usual: Endpoint, mut url: String) -> Checked<Endpoint> {
    if url.starts_with('/') {
        url = format!(
            "{}://{}{url}",
            usual.origin.scheme(),
            usual.origin.authority
        );
    }
    locate(usual.format, &url, Some(usual.auth))
}

fn locate(format: Format, url: &str, auth: Option<Auth>) -> Checked<Endpoint> {
    let Url {
        origin,
        path,
        query,
    } = Url::parse(url).map_err(Problem::new)?;
    Ok(Endpoint {
        format,
        origin,
        base_path: base_path(format, &path),
        query,
        paths: None,
        named_only: false,
        auth: auth.unwrap_or_else(|| usual_auth(format)),
    })
}

fn usual_auth(format: Format) -> Auth {
    match format {
        Format::Anthropic => Auth::Header(HeaderName::from_static("x-api-key")),
        Format::Gemini => Auth::Header(HeaderName::from_static("x-goog-api-key")),
        _ => Auth::Bearer,
    }
}

/// A whole endpoint says exactly where the base is. Any other path gets a version if it has none.
fn base_path(format: Format, path: &str) -> String {
    let path = path.trim_end_matches('/');
    let is_version = |segment: &str| matches!(segment.as_bytes(), [b'v' | b'V', b'0'..=b'9', ..]);
    if format == Format::Ollama {
        // Ollama's own API stands beside the `/v1` at which it serves other formats.
        let ends = ["/api/chat", "/api/generate", "/api", "/v1"];
        let root = ends
            .iter()
            .find_map(|end| path.strip_suffix(end))
            .unwrap_or(path);
        return format!("{root}{}", format.version_path());
    }
    match CALLS.iter().find_map(|call| path.strip_suffix(call)) {
        Some(base) => base.to_owned(),
        None if path.split('/').any(is_version) => path.to_owned(),
        None => format!("{path}{}", format.version_path()),
    }
}
