//! A budget holds for requests that are more than one answer, or more than one call.

use super::*;

#[test]
fn every_choice_is_reserved_for() {
    let (provider, _gate) = held();
    let setup = priced(&provider).with(&team("budget.usd = 10"));
    let gateway = setup.with("timeouts.queue = '0s'").start();
    let call = ask(&gateway, "ada").field("n", 4);
    let _running = [0, 1].map(|at| (call.start(), provider.request(at)));
    assert_contains(&call.send().error(429), "calls in flight");
}

/// It costs $1 under [`with_priced_prompt`].
fn empty() -> Script {
    let choice = json!({"index": 0, "message": {"content": ""}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 11, "completion_tokens": 0});
    Script::whole(
        200,
        json!({"choices": [choice], "usage": usage}).to_string(),
    )
}

fn with_priced_prompt(provider: &Provider, terms: &str) -> Gateway {
    let price = format!("providers.a.models.model-a.price.input = {}", 1e6 / 11.0);
    priced(provider).with(&price).with(&team(terms)).start()
}

#[test]
fn an_empty_answer_is_tried_again_only_while_the_budget_lasts() {
    each([(1, 1), (2, 2)], |(usd, calls)| {
        let provider = Provider::start(Chat, [empty()]);
        let gateway = with_priced_prompt(&provider, &format!("budget.usd = {usd}"));
        assert_eq!(ask(&gateway, "ada").send().status, 200);
        assert_eq!(provider.count(), calls);
        let seen = me(&gateway, "ada").json();
        assert_eq!(seen["spent_usd"], calls as f64);
        assert_eq!(seen["team"]["spent_usd"], calls as f64);
    });
}

#[test]
fn a_cut_stream_is_resumed_only_while_the_budget_lasts() {
    each([(0.001, 1), (9.0, 2)], |(usd, calls)| {
        let scripts = [Script::begun().close(), Script::saying(TAIL)];
        let provider = Provider::start(Chat, scripts);
        let gateway = priced(&provider)
            .with(&format!(
                "clients.ada = {{ key = 'ada', budget.usd = {usd} }}"
            ))
            .with("routes.main.resume = true")
            .start();
        let error = ask(&gateway, "ada").streamed().send().answer().error;
        assert_eq!((provider.count(), error.is_some()), (calls, calls == 1));
    });
}

#[test]
fn a_request_that_asks_its_budget_again_still_counts_once() {
    let provider = Provider::start(Chat, [empty(), Script::answer()]);
    let terms = "budget.usd = 9, limits = { rpd = 2, max_concurrent = 1 }";
    let gateway = with_priced_prompt(&provider, terms);
    assert_eq!(ask(&gateway, "ada").send().assert_answered().attempts(), 2);
    ask(&gateway, "bob").send().assert_answered();
    assert_contains(&ask(&gateway, "bob").send().error(429), "(rpd)");
}

#[test]
fn a_burst_of_retried_requests_does_not_pass_the_budget() {
    let provider = Provider::start(Chat, [empty()]);
    let gateway = with_priced_prompt(&provider, "budget.usd = 6");
    let burst = [(); 12].map(|()| ask(&gateway, "ada").start());
    burst.into_iter().for_each(|mut it| _ = it.finish());
    assert_eq!(provider.count(), 6);
}
