//! Each kind of usage is billed at its own rate. The figures are worked out from the vendors' rates.

use super::*;

/// Each case is a model, the provider's reply in `format`, and what that must cost.
fn check(format: &str, settings: &str, cases: &[(&str, Value, &str)]) -> Gateway {
    let provider = replying(Chat, cases.iter().map(|(_, reply, _)| reply.clone()));
    let gateway = Setup::new(&[&provider])
        .with(&format!("providers.a.format = '{format}'"))
        .with(&format!("[providers.a.models]\n{settings}"))
        .start();
    for (model, reply, usd) in cases {
        let cost = cost_of(&gateway, &format!("a/{model}"));
        assert_eq!(cost.as_deref(), Some(*usd), "{model}: {reply}");
    }
    gateway
}

fn in_tier(tier: &str, usage: Value) -> Value {
    let mut reply = completion("", usage);
    reply["service_tier"] = tier.into();
    reply
}

fn message(usage: Value) -> Value {
    json!({"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn", "usage": usage})
}

#[test]
fn long_prompts_service_tiers_and_audio_have_the_bundled_rates() {
    let audio = json!({"prompt_tokens": 1000, "completion_tokens": 500,
        "prompt_tokens_details": {"audio_tokens": 800},
        "completion_tokens_details": {"audio_tokens": 400}});
    let cases = [
        ("gpt-5.5", completion("", tokens(300_000, 1000)), "3.045"),
        ("gpt-5.5", completion("", tokens(272_000, 0)), "1.36"),
        ("gpt-5.5", completion("", tokens(272_001, 0)), "2.72001"),
        ("gpt-5.5", in_tier("flex", tokens(300_000, 1000)), "1.5225"),
        ("gpt-5.5", in_tier("priority", tokens(1000, 0)), "0.0125"),
        ("gpt-5.5", in_tier("default", tokens(1000, 0)), "0.005"),
        ("gpt-audio", completion("", audio), "0.0527"),
    ];
    check("chat", "'*'.priced_as = 'openai'", &cases);
}

#[test]
fn a_configured_tier_scales_the_rates_that_it_leaves_out() {
    let price = "[providers.a.models.m.price]
        input = 5
        output = 30
        cache_read = 0.5
        request = 0.001
        above.272_000 = { input = 10, output = 45 }
        service_tier.flex = { input = 2.5, output = 15 }";
    let cached = json!({"prompt_tokens": 300_000, "cached_tokens": 200_000});
    let cases = [
        ("m", completion("", cached.clone()), "1.201"),
        ("m", in_tier("flex", cached), "0.301"),
        ("m", in_tier("priority", tokens(1000, 0)), "0.006"),
    ];
    check("chat", price, &cases);
}

#[test]
fn a_cost_that_the_provider_states_is_the_cost() {
    let stating = |mut usage: Value| {
        usage["prompt_tokens"] = 1000.into();
        completion("", usage)
    };
    let own_key = json!({"cost": 0.01, "is_byok": true,
        "cost_details": {"upstream_inference_cost": 0.2}});
    let ticks = json!({"cost_in_usd_ticks": 1_777_000});
    let cases = [
        ("gpt-4o", stating(json!({"cost": 0})), "0"),
        ("gpt-4o", stating(own_key), "0.21"),
        ("gpt-4o", stating(ticks), "0.0001777"),
        ("m", stating(json!({"cost": {"total_cost": 0.5}})), "0.5"),
        ("gpt-4o", stating(json!({"cost": -1})), "0.0025"),
        ("gpt-4o", stating(json!({"cost": 1e300})), "0.0025"),
    ];
    check("chat", "'*'.priced_as = 'openai'", &cases);
}

#[test]
fn claudes_hour_cache_searches_and_iterations_are_billed() {
    let for_an_hour = message(json!({"cache_creation_input_tokens": 100_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}));
    let last = json!({"type": "message", "input_tokens": 600, "output_tokens": 10});
    let after = |first: Value| {
        message(json!({"input_tokens": 600, "output_tokens": 10, "iterations": [first, last]}))
    };
    let compaction = json!({"type": "compaction", "input_tokens": 9000, "output_tokens": 500});
    let advice = json!({"type": "advisor_message", "model": "claude-opus-4-5",
        "input_tokens": 1000, "output_tokens": 100});
    let searches = json!({"input_tokens": 1000, "server_tool_use": {"web_search_requests": 3}});
    let cases = [
        ("claude-haiku-4-5", after(compaction), "0.01215"),
        ("claude-haiku-4-5", after(advice), "0.00815"),
        ("claude-haiku-4-5", message(searches), "0.031"),
        ("claude-haiku-4-5", for_an_hour.clone(), "0.2"),
        ("own", for_an_hour, "2"),
    ];
    let settings = "'*'.priced_as = 'anthropic'
        own.price = { input = 10, output = 50, cache_write = 12.5 }";
    let row = &rows(&check("anthropic", settings, &cases), cases.len())[0];
    assert_eq!(row["input_tokens"], 9600);
    assert_eq!(row["output_tokens"], 510);
}

#[test]
fn a_responses_hosted_searches_are_billed_but_not_the_pages_that_it_opens() {
    let web = |action| json!({"type": "web_search_call", "action": {"type": action}});
    let said = json!({"type": "message", "content": [{"type": "output_text", "text": ANSWER}]});
    let reply = json!({"id": "r", "status": "completed", "usage": {"input_tokens": 1000},
        "output": [web("search"), web("open_page"), {"type": "file_search_call"}, said]});
    let cases = [("gpt-5.5", reply, "0.0175")];
    check("responses", "'*'.priced_as = 'openai'", &cases);
}

#[test]
fn geminis_audio_images_and_grounding_are_billed() {
    let reply = |model: &str, usage: Value, queries: &[&str]| {
        json!({"modelVersion": model, "usageMetadata": usage, "candidates": [{
            "content": {"parts": [{"text": ANSWER}]}, "finishReason": "STOP",
            "groundingMetadata": {"webSearchQueries": queries}}]})
    };
    let of = |modality, count| json!([{"modality": modality, "tokenCount": count}]);
    let audio = json!({"promptTokenCount": 3000, "promptTokensDetails": of("AUDIO", 2000),
        "cachedContentTokenCount": 1000, "cacheTokensDetails": of("AUDIO", 1000)});
    let image = json!({"candidatesTokenCount": 1300, "candidatesTokensDetails": of("IMAGE", 1290)});
    let text = json!({"promptTokenCount": 1000});
    let cases = [
        ("gemini-2.5-flash", audio, &[][..], "0.0014"),
        ("gemini-2.5-flash-image", image, &[], "0.038725"),
        ("gemini-2.5-flash", text.clone(), &["a", "b"], "0.0353"),
        ("gemini-3-flash-preview", text, &["a", "b"], "0.0285"),
    ];
    let cases =
        cases.map(|(model, usage, queries, usd)| (model, reply(model, usage, queries), usd));
    check("gemini", "'*'.priced_as = 'google'", &cases);
}

#[test]
fn images_and_speech_are_billed_by_their_own_units() {
    let images = json!({"data": [{"b64_json": "AA=="}, {"b64_json": "AA=="}]});
    let mut by_token = images.clone();
    by_token["usage"] = json!({"input_tokens": 100, "output_tokens": 1000});
    let recording = || Script::whole(200, "ID3").header("content-type", "audio/mpeg");
    let whole = |reply: &Value| Script::whole(200, reply.to_string());
    let scripts = [whole(&by_token), whole(&images), recording(), recording()];
    let provider = Provider::start(Chat, scripts);
    let gateway = Setup::new(&[&provider])
        .with("providers.a.models.'*'.priced_as = 'openai'")
        .with("providers.a.models.painter.price = { input = 0, output = 0, image = 0.04 }")
        .with("providers.a.models.voice.price = { input = 0, output = 10 }")
        .start();
    for (path, model, usd) in [
        ("/v1/images/generations", "a/gpt-image-1", "0.0405"),
        ("/v1/images/generations", "a/painter", "0.08"),
        ("/v1/audio/speech", "a/tts-1", "0.015"),
        ("/v1/audio/speech", "a/voice", "0.014"),
    ] {
        let body = json!({"model": model, "input": "é".repeat(1000)});
        let reply = gateway.ask(Chat).at(path).body(body.to_string()).send();
        assert_eq!(reply.header("x-keyweir-cost-usd"), usd, "{model}");
    }
}
