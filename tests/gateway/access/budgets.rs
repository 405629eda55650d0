//! What a client may spend.

use nix::sys::signal::Signal;

use super::*;

/// Each answer costs $1.
fn with_budget(providers: &[&Provider], usd: f64) -> Setup {
    let output = 1e6 / Format::OUTPUT_TOKENS as f64;
    with_client(
        providers,
        &format!("budget = {{ usd = {usd}, per = 'total' }}"),
    )
    .with(&format!(
        "providers.a.models.model-a.price = {{ input = 0, output = {output} }}"
    ))
}

/// It may cost $2.
fn ask(gateway: &Gateway) -> Call {
    gateway
        .ask(Chat)
        .key(KEY)
        .field("max_tokens", 2 * Format::OUTPUT_TOKENS)
}

fn spent(setup: &Setup) -> f64 {
    list(setup)[0]["spent_usd"].as_f64().unwrap()
}

#[test]
fn a_burst_uses_all_of_a_budget_and_no_more() {
    let (provider, gate) = held();
    let gateway = with_budget(&[&provider], 10.0).with(PINGS).start();
    let mut burst = [(); 30].map(|()| ask(&gateway).streamed().start());
    burst
        .iter_mut()
        .for_each(|connection| assert_eq!(connection.status(), 200));
    provider.request(4);
    assert_eq!(provider.count(), 5);
    gate.open();
    let errors = burst.map(|mut connection| connection.finish().answer().error);
    assert_eq!(
        (errors.iter().flatten().count(), provider.count()),
        (20, 10)
    );
    errors
        .iter()
        .flatten()
        .for_each(|error| assert_contains(error, "has spent its budget"));
}

#[test]
fn a_spent_budget_is_a_429_that_is_not_retried_until_it_is_raised() {
    let provider = Provider::healthy(Chat);
    let gateway = with_budget(&[&provider], 1.0).start();
    ask(&gateway).send().assert_answered();
    for format in Format::ALL {
        let reply = gateway.ask(format).key(KEY).send();
        assert_contains(&reply.error(429), "has spent its budget of $1 in total");
        assert_eq!(reply.header("x-should-retry"), "false");
    }
    assert_eq!(ask(&gateway).get("/v1/models").send().status, 200);
    gateway.reload_with("clients.ci.budget.usd = 2");
    ask(&gateway).send().assert_answered();
    ask(&gateway).send().error(429);
}

#[test]
fn spend_survives_any_end() {
    each(
        [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGINT],
        |signal| {
            let provider = Provider::healthy(Chat);
            let gateway = with_budget(&[&provider], 4.0).start();
            (0..3).for_each(|_| _ = ask(&gateway).send().assert_answered());
            if signal == Signal::SIGKILL {
                wait_for("the spend to be saved", || {
                    (spent(&gateway.setup) == 3.0).then_some(())
                });
            }
            let gateway = gateway.restart(signal);
            assert_eq!(spent(&gateway.setup), 3.0);
            ask(&gateway).send().assert_answered();
            ask(&gateway).send().error(429);
        },
    );
}

#[test]
fn a_failed_call_is_free_and_an_abandoned_one_is_not() {
    let provider = Provider::start(Chat, [Script::error(400, "no"), Script::begun().stall()]);
    let gateway = with_budget(&[&provider], 0.01).start();
    ask(&gateway).send().error(400);
    ask(&gateway).streamed().start().read_until(HEAD, 1);
    assert_contains(&ask(&gateway).send().error(429), "has spent");
}

#[test]
fn a_budget_keeps_to_models_with_a_price() {
    let (priced, unpriced) = (Provider::healthy(Chat), Provider::healthy(Chat));
    let setup = with_budget(&[&priced, &unpriced], 5.0).with("clients.rich.key = 'made-up-rich'");
    let gateway = setup
        .with("routes.main.targets = ['b/model-b', 'a/model-a']")
        .start();
    ask(&gateway).send().assert_answered_by("a");
    assert_contains(
        &ask(&gateway).model("b/model-b").send().error(403),
        "`price`",
    );
    gateway
        .ask(Chat)
        .key("made-up-rich")
        .send()
        .assert_answered_by("b");
    gateway.reload_with("providers.b.models.'*'.price = { input = 0, output = 0 }");
    ask(&gateway).send().assert_answered_by("b");
}
