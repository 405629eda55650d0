//! `keyweir connect`: the settings that point a client at the gateway.
//!
//! Standard output is only shell code for `eval`, or what is to be pasted into an editor's
//! settings. Advice goes to standard error.

mod choice;
mod clients;
mod editors;
mod script;

use std::io::Write;
use std::net::SocketAddr;

use self::choice::ChosenModels;
pub use self::clients::ClientProgram;
use self::script::Script;
use super::{CommandResult, say};
use crate::config::{CLIENT_KEY, ConfigError, Server, Source};
use crate::server::reachable;

const URL: &str = "a URL such as https://llm.example.com";

/// What a client must know of the gateway.
struct GatewayAccess {
    /// The root, without a trailing slash.
    url: String,
    /// A shell word that expands to the caller's key, so that no key is ever printed.
    key: String,
    models: ChosenModels,
}

pub fn connect(client: ClientProgram, source: Source) -> CommandResult {
    let script = script(client, source)?;
    say(script.lines.join("\n"));
    for note in &script.notes {
        _ = writeln!(std::io::stderr(), "keyweir: {note}");
    }
    Ok(())
}

fn script(client: ClientProgram, mut source: Source) -> CommandResult<Script> {
    // Here these flags describe a gateway that runs elsewhere; they don't set one up.
    let given_url = source.listen.take_if(|text| text.contains("://"));
    let listen = source
        .listen_address()
        .map_err(|error| format!("{error}, or {URL}"))?;
    let asked = source.model.take();
    let config = match (Source {
        listen: None,
        skip_secrets: true,
        ..source
    })
    .load()
    {
        // Its keys may well be in the environment of another terminal.
        Err(ConfigError::NothingConfigured { .. }) => None,
        loaded => Some(loaded?),
    };
    let config = config.as_ref();
    let first = config.and_then(|config| config.server.listen.first().copied());
    let address = listen.or(first).unwrap_or(Server::LISTEN);
    let scheme = config.map_or("http", |config| config.server.scheme());
    let key = match config.is_some_and(|config| config.needs_key() || config.server.is_exposed()) {
        true => format!(r#""${{{CLIENT_KEY}:?set it to your key for the gateway}}""#),
        // Clients insist on some key, and an open gateway ignores it.
        false => format!(r#""${{{CLIENT_KEY}:-unused}}""#),
    };
    let asked = asked
        .as_deref()
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let models = ChosenModels::choose(config, asked, client.own_model())?;
    let url = given_url
        .as_deref()
        .map_or_else(|| url(scheme, address), root)?;
    let mut script = client.script(&GatewayAccess { url, key, models })?;
    if scheme == "https" && given_url.is_none() {
        script.notes.push(format!(
            "if the certificate is for a name, give --listen {URL}"
        ));
    }
    Ok(script)
}

fn root(url: &str) -> CommandResult<String> {
    let root = url.trim().trim_end_matches('/').trim_end_matches("/v1");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b":/.-_[]".contains(&byte);
    let is_web = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    match root.bytes().all(is_plain) && root.parse().is_ok_and(is_web) {
        true => Ok(root.to_owned()),
        false => Err(format!("--listen: expected an address, or {URL}").into()),
    }
}

fn url(scheme: &str, address: SocketAddr) -> CommandResult<String> {
    if address.port() == 0 {
        return Err("port 0 stands for any port; give the gateway's address with --listen".into());
    }
    Ok(format!("{scheme}://{}", reachable(address)))
}

#[cfg(test)]
mod tests;
