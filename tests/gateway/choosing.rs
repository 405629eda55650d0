//! Routes that choose a target by the request, its cost or their speed, and providers' budgets.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

/// One answer costs $0.025 on `a`.
const PRICES: &str = "
    providers.a.models.'*'.price = { input = 1000, output = 2000 }
    providers.b.models.'*'.price = { input = 100, output = 20000 }";

fn pair(settings: &str) -> ([Provider; 2], Gateway) {
    let providers = [Provider::healthy(Chat), Provider::healthy(Chat)];
    let [a, b] = &providers;
    let gateway = Setup::new(&[a, b]).with(settings).start();
    (providers, gateway)
}

#[test]
fn a_target_takes_only_the_requests_that_meet_its_conditions() {
    let (_providers, gateway) = pair(
        "[routes]
        images.targets = [{ target = 'a/model-a', when.images = true }, 'b/model-b']
        tools.targets = [{ target = 'a/model-a', when.tools = false }, 'b/model-b']
        thinks.targets = [{ target = 'a/model-a', when.reasoning = true }, 'b/model-b']
        long.targets = [{ target = 'a/model-a', when = { min_prompt_tokens = 100, max_prompt_tokens = 1000 } }]",
    );
    let ask = |route| gateway.ask(Chat).model(route);
    let image = json!({"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}});
    let with_image = json!([{"role": "user", "content": [image]}]);
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": {}}}]);
    let thinking = |kind| {
        let setting = json!({"type": kind, "budget_tokens": 1024});
        gateway
            .ask(Anthropic)
            .model("thinks")
            .field("thinking", setting)
    };
    for (call, provider) in [
        (ask("images"), "b"),
        (ask("images").field("messages", with_image), "a"),
        (ask("tools"), "a"),
        (ask("tools").field("tools", tools), "b"),
        (ask("thinks"), "b"),
        (ask("thinks").field("reasoning_effort", "high"), "a"),
        (ask("thinks").field("reasoning_effort", "none"), "b"),
        (thinking("enabled"), "a"),
        (thinking("disabled"), "b"),
        (ask("long").prompt(&"word ".repeat(300)), "a"),
    ] {
        call.send().assert_answered_by(provider);
    }
    for words in [1, 3000] {
        let refused = ask("long").prompt(&"word ".repeat(words)).send();
        assert_contains(
            &refused.error(400),
            "at least 100 prompt tokens and at most 1000",
        );
    }
}

#[test]
fn the_cheapest_target_depends_on_the_request_but_a_warm_conversation_stays() {
    let route = "routes.cheap = { targets = ['b/model-b', 'a/model-a'], strategy = 'cheapest' }";
    let (_providers, gateway) = pair(&format!("{PRICES}\n{route}"));
    let ask = |text: &str| gateway.ask(Chat).model("cheap").prompt(text);
    ask("hello").send().assert_answered_by("a");
    ask("hello")
        .field("max_tokens", 0)
        .send()
        .assert_answered_by("b");

    let [first, second] = ["one ", "two "].map(|word| word.repeat(2000));
    ask(&first)
        .field("max_tokens", 1)
        .send()
        .assert_answered_by("b");
    ask(&second).send().assert_answered_by("a");
    ask(&first).send().assert_answered_by("b");
}

#[test]
fn a_fastest_route_measures_each_target_and_leaves_one_that_fails() {
    let failing = Provider::start(Chat, [Script::error(503, "busy")]);
    let healthy = Provider::healthy(Chat);
    let route = "routes.quick = { targets = ['a/model-a', 'b/model-b'], strategy = 'fastest' }
        providers.a.health = { breakers = false, backoff = '1ms' }";
    let gateway = Setup::new(&[&failing, &healthy]).with(route).start();
    let ask = || {
        gateway
            .ask(Chat)
            .model("quick")
            .send()
            .assert_answered()
            .attempts()
    };
    assert!((0..3).any(|_| ask() > 1));
    let direct = (0..40).filter(|_| ask() == 1).count();
    assert!(direct >= 28, "{direct}");
}

#[test]
fn check_says_where_a_name_goes() {
    let provider = Provider::down(Chat);
    let route = "[routes.'smart-*']
        targets = [{ target = 'a/{*}', when.images = true }, 'b/model-b']
        strategy = 'cheapest'";
    let setup = Setup::new(&[&provider, &provider]).with(PRICES).with(route);
    let report = setup.command(&["check", "--route", "smart-x"]).unwrap();
    for part in [
        "`smart-*` is the most specific pattern",
        "from the cheapest",
        "-  a/x\n   only for requests with images",
        "$100 in and $20000 out",
    ] {
        assert_contains(&report, part);
    }
    let error = setup.command(&["check", "--route", "mian"]).unwrap_err();
    assert_contains(&error, "Did you mean `main`?");
}

#[test]
fn a_404_tells_a_missing_provider_from_a_missing_model() {
    let provider = Provider::start(
        Chat,
        [Script::error(404, "The model `big-v3` does not exist")],
    );
    let setup = Setup::new(&[&provider, &provider]);
    let gateway = setup
        .with("providers.a.models.big-v2.max_output = 9")
        .start();
    let error = |name| gateway.ask(Chat).model(name).send().error(404);
    assert_contains(
        &error("openai/big-v2"),
        "has no provider `openai`. Did you mean `a/big-v2`?",
    );
    let missing = error("a/big-v3");
    assert_contains(&missing, "Did you mean `a/big-v2`?");
    assert_lacks(&missing, "has no provider");
}

#[test]
fn a_route_goes_on_once_a_providers_budget_is_spent_and_remembers_that() {
    let budget = "providers.a.budget = { usd = 0.09, per = 'total' }";
    let ([a, _b], mut gateway) = pair(&format!("{PRICES}\n{budget}"));
    gateway.ask(Chat).send().assert_answered_by("a");
    gateway = gateway.restart(Signal::SIGTERM);
    gateway.ask(Chat).send().assert_answered_by("a");
    gateway.upgrade().wait();
    for provider in ["a", "a", "b"] {
        gateway.ask(Chat).send().assert_answered_by(provider);
    }
    gateway = gateway.restart(Signal::SIGTERM);
    let refused = gateway.ask(Chat).model("a/m").send();
    assert_contains(&refused.error(429), "provider's `budget`");
    assert_eq!((refused.header("x-should-retry"), a.count()), ("false", 4));
    let status = gateway.admin("/api/status").send().json();
    let a = &status["providers"][0];
    assert_eq!(
        (&a["state"], &a["budget"]["spent_usd"]),
        (&json!("full"), &json!(0.1))
    );
}

#[test]
fn a_keys_budget_holds_under_a_crowd_and_needs_a_price() {
    let provider = Provider::healthy(Chat);
    let settings = "[providers.a]
        keys = [{ secret = 'made-up-small', budget.usd = 0.06 }, { secret = 'made-up-spare', priority = 2 }]
        models.model-a.price = { input = 1000, output = 2000 }";
    let gateway = Setup::new(&[&provider]).with(settings).start();
    each(0..12, |_| _ = gateway.ask(Chat).send().assert_answered());
    for _ in 0..3 {
        gateway.ask(Chat).send().assert_answered();
    }
    let on_small = provider
        .keys()
        .iter()
        .filter(|key| *key == "made-up-small")
        .count();
    assert_eq!(on_small, 3);
    assert_contains(
        &gateway.ask(Chat).model("a/other").send().error(403),
        "no price",
    );
}
