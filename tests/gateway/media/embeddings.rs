//! Embeddings: their fields across formats, and which targets may answer.

use super::*;

const GEMINI_LIST: &str = "/v1beta/models/main:batchEmbedContents";

/// A gateway whose route `main` goes to `model` at a provider with this preset.
fn through(preset: &str, model: &str, provider: &Provider) -> Gateway {
    let project = if preset == "vertex" {
        "project = 'acme'"
    } else {
        ""
    };
    let config = format!(
        "routes.main = ['{preset}/{model}']
        [providers.{preset}]
        base_url = 'http://{}'
        keys = ['made-up-key']
        discovery = false
        {project}",
        provider.address
    );
    Setup::new(&[]).with(&config).start()
}

#[test]
fn each_cloud_api_gets_the_settings_in_its_own_words() {
    let vector = json!([0.1, -0.25]);
    let cases = [
        (
            "vertex/text-embedding-005",
            "/publishers/google/models/text-embedding-005:predict",
            json!({"instances": [{"content": "Hi", "task_type": "RETRIEVAL_QUERY"}],
                "parameters": {"autoTruncate": false, "outputDimensionality": 2}}),
            json!({"predictions": [{"embeddings": {"values": vector, "statistics": {"token_count": 7}}}]}),
        ),
        (
            "vertex/gemini-embedding-2",
            "/publishers/google/models/gemini-embedding-2:embedContent",
            json!({"content": {"parts": [{"text": "Hi"}]}, "embedContentConfig":
                {"taskType": "RETRIEVAL_QUERY", "outputDimensionality": 2, "autoTruncate": false}}),
            json!({"embedding": {"values": vector}, "usageMetadata": {"promptTokenCount": 7}}),
        ),
        (
            "bedrock/amazon.titan-embed-text-v2:0",
            "/model/amazon.titan-embed-text-v2%3A0/invoke",
            json!({"inputText": "Hi", "dimensions": 2}),
            json!({"embedding": vector, "inputTextTokenCount": 7}),
        ),
        (
            "bedrock/cohere.embed-v4:0",
            "/model/cohere.embed-v4%3A0/invoke",
            json!({"texts": ["Hi"], "input_type": "search_query", "truncate": "NONE", "output_dimension": 2}),
            json!({"embeddings": {"float": [vector]}}),
        ),
    ];
    for (target, path, sent, reply) in cases {
        let tokens = if target.contains("cohere") { "7" } else { "99" };
        let script = whole(&reply).header("x-amzn-bedrock-input-token-count", tokens);
        let provider = Provider::start(Chat, [script]);
        let (preset, model) = target.split_once('/').unwrap();
        let gateway = through(preset, model, &provider);
        let asked = json!({"model": "main", "input": "Hi", "dimensions": 2, "input_type": "query"});
        let reply = post(&gateway, "/v1/embeddings", &asked).json();
        assert_eq!(reply["data"][0]["embedding"], vector, "{reply}");
        assert_eq!(reply["usage"]["total_tokens"], 7, "{target}");
        let request = provider.request(0);
        assert!(request.path().ends_with(path), "{}", request.path());
        assert_eq!(request.json(), sent);
    }
}

#[test]
fn a_hint_is_dropped_by_name_and_any_other_field_is_refused() {
    let provider = Provider::choosing(Chat, vectors_for);
    let gateway = Setup::new(&[&provider])
        .with(&format!(
            "providers.g = {{ format = 'gemini', base_url = '{}', keys = ['k'] }}",
            provider.url()
        ))
        .start();
    let one = json!({"parts": [{"text": "1"}]});
    let list = |last: Value| json!({"requests": [{"content": one}, last]});
    let reply = post(
        &gateway,
        GEMINI_LIST,
        &list(json!({"content": one, "task_type": "CLUSTERING"})),
    );
    assert_eq!(reply.header("x-keyweir-dropped"), "taskType");
    let reply = post(
        &gateway,
        "/api/embed",
        &json!({"model": "main", "input": "1", "keep_alive": "5m"}),
    );
    assert_eq!(reply.header("x-keyweir-dropped"), "keep_alive");
    let image = json!({"parts": [{"inlineData": {"mimeType": "image/png", "data": "AA=="}}]});
    let to_gemini = |name: &str, value: Value| {
        let mut body = json!({"model": "g/m", "input": "1"});
        body[name] = value;
        body
    };
    for (path, body, field) in [
        (
            GEMINI_LIST,
            list(json!({"content": one, "title": "T"})),
            "`title`",
        ),
        (GEMINI_LIST, list(json!({"content": image})), "`content`"),
        (
            "/v1/embeddings",
            to_gemini("input", json!([[1, 2]])),
            "`input`",
        ),
        ("/v1/embeddings", to_gemini("input", json!([])), "`input`"),
        (
            "/v1/embeddings",
            to_gemini("dimensions", json!(-1)),
            "`dimensions`",
        ),
        (
            "/v1/embeddings",
            to_gemini("output_dtype", json!("int8")),
            "`output_dtype`",
        ),
        (
            "/v1/embeddings",
            to_gemini("data_residency", json!("eu")),
            "`data_residency`",
        ),
        (
            "/api/embed",
            to_gemini("truncate", json!(false)),
            "`truncate`",
        ),
    ] {
        let reply = post(&gateway, path, &body);
        assert_eq!(reply.status, 400, "{}", reply.body);
        assert_contains(&reply.body, field);
    }
    assert_eq!(provider.count(), 2);
}

#[test]
fn vectors_come_in_the_encoding_and_the_length_that_were_asked_for() {
    let floats = json!([0.0, -0.5, 1.0]);
    let base64 = json!("AAAAAAAAAL8AAIA/");
    for given in [&floats, &base64] {
        let reply = json!({"data": [{"embedding": given}], "usage": {"total_tokens": 4}});
        let provider = Provider::start(Chat, [whole(&reply)]);
        let gateway = Setup::new(&[&provider]).start();
        let ask = |encoding: Value, dimensions: Value| {
            let body = json!({"model": "main", "input": "a", "encoding_format": encoding, "dimensions": dimensions});
            post(&gateway, "/v1/embeddings", &body)
        };
        for (asked, wanted) in [
            (json!("base64"), &base64),
            (json!("float"), &floats),
            (Value::Null, &floats),
        ] {
            let complete = json!({
                "object": "list", "model": "main", "usage": {"prompt_tokens": 4, "total_tokens": 4},
                "data": [{"object": "embedding", "index": 0, "embedding": wanted}],
            });
            assert_eq!(ask(asked, Value::Null).json(), complete);
        }
        let shortened = ask(Value::Null, json!(2));
        assert_eq!(shortened.json()["data"][0]["embedding"], json!([0.0, -1.0]));
        assert_eq!(shortened.header("x-keyweir-adjusted"), "dimensions");
        assert_contains(
            &ask(Value::Null, json!(4)).error(400),
            "`dimensions` is above the 3",
        );
    }
}

#[test]
fn a_reply_without_one_good_vector_for_each_input_is_an_error() {
    let item = |index: u64, vector: Value| json!({"index": index, "embedding": vector});
    for data in [
        json!([item(0, json!([1]))]),
        json!([item(1, json!([1])), item(1, json!([2]))]),
        json!([item(0, json!([1])), item(1, json!([null]))]),
        json!([item(0, json!([1])), item(1, json!([1, 2]))]),
    ] {
        let provider = Provider::start(Chat, [whole(&json!({"data": data}))]);
        let gateway = Setup::new(&[&provider]).start();
        assert_contains(
            &embed_numbers(&gateway, 2).error(502),
            "a sent a reply that",
        );
    }
}

#[test]
fn no_way_of_choosing_leads_to_another_model() {
    let price =
        |name, usd| format!("providers.{name}.models.'*'.price = {{ input = {usd}, output = 0 }}");
    let configs = [
        "providers.a.limits.rpd = 1",
        "providers.a.budget = { usd = 0.001, per = 'day' }",
        "routes.main.strategy = 'cheapest'",
        "routes.main.strategy = 'fastest'",
        "routes.main.targets = [{ target = 'a/one', weight = 1 }, { target = 'b/other', weight = 999 }]",
        "routes.main.targets = [{ target = 'a/one', when = { min_prompt_tokens = 99 } }, 'b/other']",
    ];
    each(configs, |config| {
        let [a, b] = [(); 2].map(|()| Provider::choosing(Chat, vectors_for));
        let setup = Setup::new(&[&a, &b])
            .with(&price('a', 1000))
            .with(&price('b', 1));
        let gateway = setup.with(config).start();
        for _ in 0..3 {
            embed_numbers(&gateway, 1);
        }
        assert_eq!(b.count(), 0);
        assert_eq!(a.count() == 0, config.contains("when"));
    });
}

#[test]
fn a_route_fails_over_only_to_the_same_model() {
    for (config, fails_over) in [
        ("", false),
        ("routes.main.same_embeddings = true", true),
        ("routes.main.targets = ['a/one', 'b/one']", true),
    ] {
        let a = Provider::start(Chat, [Script::error(503, "busy")]);
        let b = Provider::choosing(Chat, vectors_for);
        let gateway = Setup::new(&[&a, &b]).with(config).start();
        let reply = embed_numbers(&gateway, 1);
        assert_eq!(reply.status == 200, fails_over, "{config}: {}", reply.body);
        assert_eq!(b.count(), usize::from(fails_over));
    }
}
