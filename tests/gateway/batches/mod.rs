//! The Batch API: its routes, how lines run, what a batch survives, and `keyweir batch`.

mod command;
mod files;
mod lines;
mod restarts;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const FORM: &str = "multipart/form-data; boundary=b0undary";

/// A caller of the Batch API.
struct Client<'g> {
    gateway: &'g Gateway,
    key: &'g str,
}

impl<'g> Client<'g> {
    /// Of a gateway that needs no key.
    fn of(gateway: &'g Gateway) -> Self {
        Self {
            gateway,
            key: "unused",
        }
    }

    fn call(&self) -> Call {
        self.gateway.ask(Chat).key(self.key)
    }

    fn get(&self, path: &str) -> Reply {
        self.call().get(path).send()
    }

    fn post(&self, path: &str, body: &Value) -> Reply {
        self.call().at(path).body(body.to_string()).send()
    }

    fn delete(&self, file: &str) -> Reply {
        self.call()
            .get(&format!("/v1/files/{file}"))
            .method("DELETE")
            .send()
    }

    fn form(&self, fields: &[(&str, &str)]) -> Call {
        let part = |(name, value): &(&str, &str)| {
            let filename = if *name == "file" {
                "; filename=\"in.jsonl\""
            } else {
                ""
            };
            format!(
                "--b0undary\r\ncontent-disposition: form-data; name=\"{name}\"{filename}\r\n\r\n\
                 {value}\r\n"
            )
        };
        let body = fields.iter().map(part).collect::<String>() + "--b0undary--\r\n";
        self.call()
            .at("/v1/files")
            .content_type(Some(FORM))
            .body(body)
    }

    fn try_upload(&self, content: &str) -> Reply {
        self.form(&[("file", content), ("purpose", "batch")]).send()
    }

    #[track_caller]
    fn upload(&self, content: &str) -> String {
        id_of(&self.try_upload(content))
    }

    fn create(&self, file: &str, endpoint: &str, window: &str) -> Reply {
        let body =
            json!({"input_file_id": file, "endpoint": endpoint, "completion_window": window});
        self.post("/v1/batches", &body)
    }

    /// Returns the batch's id.
    #[track_caller]
    fn submit(&self, content: &str) -> String {
        id_of(&self.create(&self.upload(content), CHAT, "24h"))
    }

    fn cancel(&self, batch: &str) -> Reply {
        self.post(&format!("/v1/batches/{batch}/cancel"), &json!({}))
    }

    #[track_caller]
    fn wait_until(&self, id: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let path = format!("/v1/batches/{id}");
        wait_for("the batch", || Some(self.get(&path).json()).filter(&is_so))
    }

    #[track_caller]
    fn wait_for_answers(&self, id: &str, count: u64) {
        self.wait_until(id, |batch| batch["request_counts"]["completed"] == count);
    }

    #[track_caller]
    fn wait_for_end(&self, id: &str, status: &str) -> Value {
        let is_running = |batch: &Value| {
            ["in_progress", "cancelling"]
                .iter()
                .any(|it| batch["status"] == *it)
        };
        let batch = self.wait_until(id, |batch| !is_running(batch));
        assert_eq!(batch["status"], status, "{batch}");
        batch
    }

    /// The output and the errors, by `custom_id`. Each line must be in them once.
    #[track_caller]
    fn results(&self, batch: &Value) -> [BTreeMap<String, Value>; 2] {
        let read = |name| match batch[name].as_str() {
            Some(file) => by_custom_id(&self.get(&format!("/v1/files/{file}/content")).body),
            None => BTreeMap::new(),
        };
        let [output, errors] = ["output_file_id", "error_file_id"].map(read);
        assert!(output.keys().all(|id| !errors.contains_key(id)));
        let (completed, failed) = (output.len(), errors.len());
        let counts = json!({"total": completed + failed, "completed": completed, "failed": failed});
        assert_eq!(batch["request_counts"], counts);
        [output, errors]
    }
}

#[track_caller]
fn id_of(reply: &Reply) -> String {
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()["id"].as_str().unwrap().into()
}

#[track_caller]
fn by_custom_id(text: &str) -> BTreeMap<String, Value> {
    let results = text.lines().map(|line| line.parse::<Value>().unwrap());
    let keyed = results.map(|result| (result["custom_id"].as_str().unwrap().into(), result));
    let keyed: BTreeMap<_, _> = keyed.collect();
    assert_eq!(keyed.len(), text.lines().count(), "a line has two results");
    keyed
}

/// A line whose `custom_id` is also its prompt.
fn line(id: &str, model: &str) -> String {
    let messages = json!([{"role": "user", "content": id}]);
    let body = json!({"model": model, "max_tokens": 14, "messages": messages});
    json!({"custom_id": id, "method": "POST", "url": CHAT, "body": body}).to_string() + "\n"
}

/// Lines named from `0` up, for the route `main`.
fn numbered(count: usize) -> String {
    (0..count).map(|n| line(&n.to_string(), "main")).collect()
}

fn prompt_of(request: &Request) -> String {
    request.json()["messages"][0]["content"]
        .as_str()
        .unwrap()
        .into()
}

/// Says each prompt back. Its answer to a number from `held_from` up waits at the gate.
fn echoing(held_from: usize) -> (Provider, Gate) {
    let gate = Gate::default();
    let own = gate.clone();
    let provider = Provider::choosing(Chat, move |request| {
        let prompt = prompt_of(request);
        match prompt
            .parse()
            .is_ok_and(|number: usize| number >= held_from)
        {
            true => Script::new().wait(&own).open().text(&prompt).done(),
            false => Script::saying(&prompt),
        }
    });
    (provider, gate)
}

#[track_caller]
fn assert_echoed(output: &BTreeMap<String, Value>, count: usize) {
    assert_eq!(output.len(), count);
    for (id, result) in output {
        assert_eq!(
            result["response"]["body"]["choices"][0]["message"]["content"],
            **id
        );
    }
}

fn create_key(setup: &Setup, name: &str) -> String {
    setup
        .command(&["keys", "create", name])
        .unwrap()
        .trim()
        .into()
}

/// The paths in the clients' folders.
fn stored(gateway: &Gateway) -> Vec<std::path::PathBuf> {
    let list = |folder| {
        std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    list(gateway.setup.path("data/batches/clients"))
        .flat_map(list)
        .collect()
}
