use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::input::{InputReader, LineRequest};
use super::line::{LineControl, LineReply};
use super::record::BatchError;
use super::results::Results;
use super::window::{LineOutcome, Window};
use crate::clients::Caller;

const CHAT: &str = "/v1/chat/completions";
const SLOW: Duration = Duration::from_secs(150);

fn line(id: &str) -> String {
    json!({"custom_id": id, "method": "POST", "url": CHAT, "body": {"model": "m"}}).to_string()
}

fn check(file: &[u8]) -> Result<u64, Vec<BatchError>> {
    InputReader::new(file, 1000).check(CHAT).unwrap()
}

#[test]
fn each_bad_line_is_named_with_its_number_and_its_fault() {
    let good = line("a");
    let with = |old: &str, new: &str| line("b").replace(old, new);
    let cases = [
        (good.clone(), "duplicate_custom_id", "also that of line 1"),
        (
            line("\u{61}").replace("\"a\"", r#""\u0061""#),
            "duplicate_custom_id",
            "line 1",
        ),
        (
            "{\"custom_id\": ".into(),
            "invalid_json_line",
            "isn't one JSON object",
        ),
        (line("b") + &line("c"), "invalid_json_line", "trailing"),
        (
            r#"["b", "POST", "/v1/chat/completions", {}]"#.into(),
            "invalid_json_line",
            "object",
        ),
        (
            with("\"b\"", "7"),
            "invalid_value",
            "`custom_id` must be a string",
        ),
        (
            with("custom_id", "id"),
            "missing_required_parameter",
            "`custom_id`",
        ),
        (with("POST", "GET"), "invalid_value", "must be POST"),
        (with("chat/completions", "embeddings"), "invalid_url", CHAT),
        (
            with("model", "mode"),
            "missing_required_parameter",
            "`body.model`",
        ),
        (
            with(r#"{"model":"m"}"#, r#"["m"]"#),
            "invalid_value",
            "`body` must be an object",
        ),
        (
            with(r#""m""#, r#""m","stream":true"#),
            "invalid_value",
            "`body.stream`",
        ),
        (line(&"b".repeat(1000)), "line_too_long", "max_body"),
    ];
    for (bad, code, words) in cases {
        let errors = check(format!("{good}\n\n{bad}\n{}", line("z")).as_bytes()).unwrap_err();
        let [error] = &errors[..] else {
            unreachable!("{bad}: {errors:?}")
        };
        assert_eq!((&*error.code, error.line), (code, Some(3)), "{bad}");
        assert!(error.message.contains(words), "{error:?}");
    }
}

#[test]
fn a_file_must_have_from_one_to_fifty_thousand_requests_in_utf8() {
    assert_eq!(
        check(b"\xEF\xBB\xBF\r\n \n").unwrap_err()[0].code,
        "empty_file"
    );
    let text = format!("\u{feff}{}\n{}\n", line("a"), line("b"));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let errors = check(&utf16).unwrap_err();
    assert!(errors.len() == 1 && errors[0].message.contains("UTF-8"));

    let one = line("ID") + "\n";
    let many: String = (0..=50_000)
        .map(|n| one.replace("ID", &n.to_string()))
        .collect();
    let errors = check(many.as_bytes()).unwrap_err();
    assert_eq!(
        (&*errors[0].code, errors[0].line),
        ("too_many_tasks", Some(50_001))
    );
}

#[test]
fn no_garbled_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let clean = format!("\u{feff}{}\r\n{}\n", line("é"), line("b")).into_bytes();
    assert_eq!(check(&clean), Ok(2));
    for _ in 0..5000 {
        let mut file = clean.clone();
        for _ in 0..3 {
            file[random.usize(..clean.len())] = random.u8(..);
        }
        file.truncate(random.usize(clean.len() / 2..=clean.len()));
        assert!(check(&file).map_or_else(|errors| !errors.is_empty(), |count| count <= 2));
    }
}

fn reply(status: u16) -> LineReply {
    LineReply {
        status,
        body: "{\r\n \"text\": \"é\\n\",\n \"usage\": {\"prompt_tokens\": 3}}".into(),
        ..LineReply::default()
    }
}

fn resume(dir: &Path) -> Results {
    let open = |name| {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        options.open(dir.join(name)).unwrap()
    };
    Results::resume("batch_1", open("output"), open("errors")).unwrap()
}

#[test]
fn wherever_a_crash_cuts_the_results_each_line_ends_with_one() {
    let dir = tempfile::tempdir().unwrap();
    let output = dir.path().join("output");
    let complete = || {
        let mut results = resume(dir.path());
        for number in 1..=3 {
            results.add_reply(number, &format!("id {number}"), &reply(200));
        }
        results.write().unwrap();
        assert_eq!((results.output.count, results.errors.count), (3, 0));
        fs::read(&output).unwrap()
    };
    let whole = complete();
    let first: Value =
        serde_json::from_slice(whole.split(|b| *b == b'\n').next().unwrap()).unwrap();
    assert_eq!(first["response"]["body"]["text"], "é\n");
    for length in 0..whole.len() {
        // After a power cut, a file may end in zeros.
        for tail in [&b""[..], b"\0\0\0\n"] {
            fs::write(&output, [&whole[..length], tail].concat()).unwrap();
            assert_eq!(complete(), whole, "cut at {length}");
        }
    }
    assert_eq!(json!(resume(dir.path()).usage)["total_tokens"], 9);
}

/// Adds lines of `bytes` while there is room, sends all that are due, and returns their numbers.
fn fill(window: &mut Window, next: &mut u64, bytes: usize, now: Instant) -> Vec<u64> {
    while !window.has_all && window.has_room(100) {
        *next += 1;
        let request = LineRequest {
            custom_id: next.to_string(),
            url: CHAT.into(),
            body: vec![0; bytes].into(),
        };
        window.add(*next, request, now);
    }
    let mut sent = Vec::new();
    window.send_due(now, |number, _| {
        sent.push(number);
        LineControl::new(Caller::default(), number, mpsc::channel().0)
    });
    sent
}

/// The most lines that come to be called at once, when each call takes `time`.
fn widest(time: Duration, bytes: usize) -> usize {
    let mut window = Window::new();
    let mut next = 0;
    let mut now = Instant::now();
    let mut called = Vec::new();
    for _ in 0..10 {
        for number in called.drain(..) {
            window.note_end(number, Some(reply(200)), SLOW, now);
        }
        while let sent @ [_, ..] = &fill(&mut window, &mut next, bytes, now)[..] {
            assert!(sent.len() <= 32, "{} lines wait at once", sent.len());
            sent.iter()
                .for_each(|number| window.note_call(*number, now));
            called.extend_from_slice(sent);
        }
        now += time;
    }
    called.len()
}

#[test]
fn the_window_opens_only_while_calls_are_prompt_and_bodies_are_small() {
    assert_eq!(widest(Duration::from_secs(5), 10), 100);
    assert_eq!(widest(SLOW * 2, 10), 16);
    assert_eq!(widest(Duration::from_secs(5), 1 << 20), 8);
}

/// How many tries a line gets when every line has this reply. `None` if there is no end of them.
fn tries(reply: impl Fn() -> LineReply, is_called: bool, has_all: bool) -> Option<usize> {
    let mut window = Window::new();
    let mut next = 0;
    let mut now = Instant::now();
    (1..100).find(|_| {
        assert!(fill(&mut window, &mut next, 10, now).contains(&1));
        window.has_all = has_all;
        if is_called {
            window.note_call(1, now);
        }
        let outcome = window.note_end(1, Some(reply()), SLOW, now);
        now += Duration::from_secs(60);
        !matches!(outcome, LineOutcome::Retry(_))
    })
}

#[test]
fn a_want_of_room_is_never_a_result_and_a_failure_is_one_after_some_tries() {
    assert_eq!(tries(|| reply(429), false, true), None);
    assert_eq!(tries(|| reply(503), false, true), None);
    assert_eq!(tries(|| reply(429), true, true), None);
    assert_eq!(tries(|| reply(401), false, true), None);
    assert_eq!(tries(|| reply(400), true, true), Some(1));
    assert_eq!(tries(|| reply(503), true, true), Some(3));
    assert_eq!(tries(|| reply(502), true, false), Some(12));
    assert_eq!(tries(|| reply(504), true, false), Some(3));
}
