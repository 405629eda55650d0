//! Calls whose answers nobody waited for are billed all the same.

use super::*;

const PRICE: &str = "providers.a.models.'*'.price = { input = 1, output = 10 }";

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

#[test]
fn a_client_that_hangs_up_before_the_usage_pays_for_the_hidden_reasoning() {
    let stop = event(json!({"choices": [{"delta": {"content": TAIL}, "finish_reason": "stop"}]}));
    let usage = event(json!({"choices": [], "usage": tokens(100, 5010)})) + "data: [DONE]\n\n";
    let gate = Gate::default();
    let script = Script::begun().bytes(stop).wait(&gate).bytes(usage).end();
    let provider = Provider::start(Chat, [script]);
    let gateway = Setup::new(&[&provider]).with(PRICE).start();
    let mut client = gateway.ask(Chat).streamed().start();
    client.read_until(TAIL, 1);
    drop(client);
    // The gateway has seen the hang-up by the time that it has answered another request.
    gateway.ask(Chat).get("/healthz").send();
    gate.open();
    let row = &rows(&gateway, 1)[0];
    assert_eq!(row["cost_usd"], 0.0502);
    assert_eq!(row["estimated"], false);
}

#[test]
fn a_model_that_writes_on_after_a_hang_up_is_cut_off() {
    let gate = Gate::default();
    let script = (0..20).fold(Script::begun().wait(&gate), |script, _| script.text(TAIL));
    let provider = Provider::start(Chat, [script.stall()]);
    let gateway = Setup::new(&[&provider]).with(PRICE).start();
    gateway.ask(Chat).streamed().start().read_until(HEAD, 1);
    gate.open();
    let row = &rows(&gateway, 1)[0];
    assert_eq!(row["status"], 499);
    assert_eq!(row["estimated"], true);
}

#[test]
fn a_timeout_and_abandoned_embeddings_pay_for_their_prompts_and_an_error_does_not() {
    let slow = Provider::start(Chat, [Script::new().stall()]);
    let provider = Provider::start(Chat, [Script::new().stall(), Script::error(400, "no")]);
    let gateway = Setup::new(&[&provider, &slow])
        .with(PRICE)
        .with("providers.b.models.m.price = { input = 1, output = 10 }")
        .with("providers.b.timeouts.reply = '300ms'")
        .with("routes.slow = { targets = ['b/m'], max_attempts = 1 }")
        .start();
    let prompt = ANSWER.repeat(100);
    let body = json!({"model": "a/m", "input": prompt}).to_string();
    let embed = || gateway.ask(Chat).at("/v1/embeddings").body(body.clone());
    let timing_out = gateway.ask(Chat).model("slow").prompt(&prompt);
    timing_out.send().error(504);
    let client = embed().start();
    wait_for("the call", || (provider.count() == 1).then_some(()));
    drop(client);
    for row in rows(&gateway, 2) {
        assert!(row["cost_usd"].as_f64().unwrap() > 0.001, "{row}");
        assert_eq!(row["estimated"], true);
    }
    embed().send().error(400);
    assert_eq!(rows(&gateway, 3)[2]["cost_usd"], Value::Null);
}
