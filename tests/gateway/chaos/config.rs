//! The gateway's config. Reloads change all but the caps.

use std::net::SocketAddr;

use super::Format;
use super::caps::Caps;
use super::ticket::{Route, Ticket};

/// The client, among those of [`text`], that a ticket comes from.
pub fn client_of(ticket: &Ticket) -> &'static str {
    match ticket.number % 40 {
        _ if ticket.capped => "capped",
        0 | 1 => "frugal",
        2 => "ada",
        3 => "bob",
        _ => "free",
    }
}

/// Each provider's keys. The last has a daily quota, and is used first.
pub const KEYS: [&str; 3] = ["one", "two", "metered"];

pub fn secret(provider: Format, key: &str) -> String {
    format!("made-up-{}-{key}", provider.name())
}

pub fn route_of(ticket: &Ticket) -> String {
    format!("{:?}-{}", ticket.route, ticket.first.name())
}

/// Its `version`th form, for providers in the order of the formats.
pub fn text(version: usize, providers: &[SocketAddr], dead: SocketAddr, caps: Caps) -> String {
    let Caps {
        provider: provider_cap,
        key: key_cap,
        client: client_cap,
        daily,
    } = caps;
    let budget = format!("{{ usd = {}, per = 'total' }}", caps.budget());
    let health = "{ backoff = '2ms', rest = '20ms', max_rest = '100ms', breaker_open = '50ms', \
        max_breaker_open = '200ms', throttle_rest = '50ms', max_probe_interval = '200ms' }";
    let mut text = format!(
        "server = {{ threads = 2, data_dir = 'data' }}
        timeouts = {{ queue = '2s', first_event = '400ms', reply = '600ms', idle = '400ms', \
            hold = '200ms', ping = '100ms' }}
        teams.large = {{}}
        teams.small.budget = {budget}
        [clients]
        free = {{ key = 'made-up-free', team = 'large' }}
        capped = {{ key = 'made-up-capped', limits.max_concurrent = {client_cap} }}
        frugal = {{ key = 'made-up-frugal', team = 'large', budget = {budget} }}
        ada = {{ key = 'made-up-ada', team = 'small' }}
        bob = {{ key = 'made-up-bob', team = 'small', limits.max_concurrent = 3 }}
        [providers.dead]
        base_url = 'http://{dead}'
        discovery = false
        warm = false
        health = {health}\n"
    );
    for (format, address) in Format::ALL.into_iter().zip(providers) {
        let (name, [one, two, metered]) = (format.name(), KEYS.map(|key| secret(format, key)));
        let rotation = ["balanced", "sequential"][version % 2];
        text += &format!(
            "[providers.p-{name}]
            format = '{name}'
            base_url = 'http://{address}'
            keys = [{{ secret = '{one}', priority = 2 }}, {{ secret = '{two}', priority = 2 }},
                {{ secret = '{metered}', limits.rpd = {daily} }}]
            rotation = '{rotation}'
            limits.max_concurrent = {provider_cap}
            key_limits.max_concurrent = {key_cap}
            models.m = {{ max_output = 100, price = {{ input = 1, output = 1000 }} }}
            discovery = false
            warm = false
            health = {health}\n"
        );
        let next = Format::ALL[(format as usize + 1 + version % 5) % 6].name();
        for route in [Route::Plain, Route::Resuming, Route::PastDead] {
            let dead = if route == Route::PastDead {
                "'dead/m', "
            } else {
                ""
            };
            text += &format!(
                "[routes.{route:?}-{name}]
                targets = [{dead}'p-{name}/m', 'p-{next}/m']
                patience = '20ms'
                resume = {}\n",
                route == Route::Resuming
            );
        }
    }
    text
}
