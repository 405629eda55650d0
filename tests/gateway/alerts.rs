//! Alerts to a webhook.

use nix::sys::signal::Signal;

use crate::fleet::valkey::Valkey;
use crate::support::*;

const KEY: &str = "made-up-key-of-ci";
/// One answer costs $0.025.
const BUDGETS: &str = "
    providers.a.models.'*'.price = { input = 1000, output = 2000 }
    teams.research.budget = { usd = 0.075, per = 'total' }
    clients.ci = { key = 'made-up-key-of-ci', team = 'research', budget.usd = 0.06 }";

fn slack() -> Provider {
    Provider::start(Chat, [Script::whole(200, "ok")])
}

fn alerting(providers: &[&Provider], webhook: &Provider) -> Setup {
    let url = format!("http://{}/services/made-up-secret", webhook.address);
    let setup = Setup::new(providers).env("HOOK", &url);
    setup.with("alerts = { webhook = 'env:HOOK', breaker_open_for = '1s' }")
}

/// Every line that the webhook has been sent, once one of them has `part`.
fn lines_until(webhook: &Provider, part: &str) -> Vec<String> {
    wait_for(part, || {
        let texts = webhook.requests().into_iter();
        let texts: Vec<_> = texts
            .map(|it| it.json()["text"].as_str().unwrap().to_owned())
            .collect();
        let lines: Vec<_> = texts.join("\n").lines().map(str::to_owned).collect();
        lines
            .iter()
            .any(|line| line.contains(part))
            .then_some(lines)
    })
}

fn count(lines: &[String], part: &str) -> usize {
    lines.iter().filter(|line| line.contains(part)).count()
}

/// Alerts go out in order, so once this one has come, any that were due before it have too.
fn lines_after_bad_reload(gateway: &Gateway, webhook: &Provider) -> Vec<String> {
    gateway.setup.file("keyweir.toml", "[mistyped]");
    lines_until(webhook, "config wasn't reloaded")
}

#[test]
fn a_budget_is_reported_at_four_fifths_and_when_spent_and_not_again_after_a_restart() {
    let (provider, webhook) = (Provider::healthy(Chat), slack());
    let gateway = alerting(&[&provider], &webhook).with(BUDGETS).start();
    let ask = || _ = gateway.ask(Chat).key(KEY).send().assert_answered();
    ask();
    ask();
    let early = lines_until(&webhook, "80%");
    assert_eq!(
        early,
        ["keyweir: The client `ci` has used 80% of its budget of $0.06 a month: $0.05 so far."]
    );
    ask();
    lines_until(&webhook, "team `research` has spent");
    lines_until(&webhook, "client `ci` has spent");
    let saved = || std::fs::read_to_string(gateway.setup.path("data/alerts")).ok();
    wait_for("the saved alerts", || {
        (saved()?.matches(':').count() == 3).then_some(())
    });

    let gateway = gateway.restart(Signal::SIGTERM);
    let lines = lines_after_bad_reload(&gateway, &webhook);
    assert_eq!(lines.len(), 4, "{lines:?}");
    assert_eq!(webhook.request(0).path(), "/services/made-up-secret");
    assert_lacks(&gateway.log(), "made-up-secret");
}

#[test]
fn an_alert_is_sent_again_until_the_webhook_takes_it() {
    let provider = Provider::start(Chat, [Script::error(401, "Incorrect API key provided")]);
    let webhook = Provider::start(Chat, [Script::whole(503, "busy"), Script::whole(200, "ok")]);
    let gateway = alerting(&[&provider], &webhook).start();
    gateway.ask(Chat).send().error(502);
    assert_eq!(webhook.request(1).body, webhook.request(0).body);
    let lines = lines_after_bad_reload(&gateway, &webhook);
    assert_eq!(
        count(&lines, "key `key-1` of the provider `a` is rejected"),
        2
    );
    assert_lacks(&lines.join(""), &Setup::secret('a'));
}

#[test]
fn a_breaker_that_stays_open_is_reported_and_a_callers_words_stay_text() {
    let (provider, webhook) = (Provider::start(Chat, [Script::error(503, "busy")]), slack());
    let quick = "providers.a.health.backoff = '1ms'";
    let gateway = alerting(&[&provider], &webhook).with(quick).start();
    let mut number = 0;
    wait_for("an alert", || {
        number += 1;
        let call = gateway.ask(Chat).model("a/<!channel> @here");
        call.prompt(&number.to_string()).send();
        (webhook.count() > 0).then_some(())
    });
    let lines = lines_until(&webhook, "its breaker stays open");
    assert_contains(&lines[0], "`&lt;!channel&gt; @\u{200B}here`");
}

#[test]
fn a_ledger_that_cannot_be_written_is_reported() {
    let (provider, webhook) = (Provider::healthy(Chat), slack());
    let gateway = alerting(&[&provider], &webhook).start();
    std::fs::remove_file(gateway.setup.path("data/keyweir.db")).unwrap();
    gateway.ask(Chat).send();
    lines_until(&webhook, "ledger isn't being written");
}

#[test]
fn a_fleet_reports_an_event_once() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let (provider, webhook) = (Provider::healthy(Chat), slack());
    let fleet = format!(
        "fleet = {{ redis_url = '{}', timeout = '5s' }}",
        valkey.url()
    );
    let gateways = [(); 3].map(|()| {
        alerting(&[&provider], &webhook)
            .with(&fleet)
            .with(BUDGETS)
            .start()
    });
    for gateway in &gateways {
        gateway.ask(Chat).key(KEY).send().assert_answered();
    }
    for gateway in &gateways {
        gateway.ask(Chat).key(KEY).send().error(429);
        gateway
            .setup
            .file("keyweir.toml", &format!("[mistyped_{}]", gateway.pid()));
    }
    let lines = gateways
        .iter()
        .map(|it| lines_until(&webhook, &format!("mistyped_{}", it.pid())));
    let lines = lines.collect::<Vec<_>>().pop().unwrap();
    assert_eq!(count(&lines, "client `ci` has spent"), 1, "{lines:?}");
    assert_eq!(count(&lines, "team `research` has spent"), 1, "{lines:?}");
}
