//! A tree of settings as the TOML that a person would write.

use std::time::Duration;

use serde_json::Value;

use super::error::is_word;

/// A longer list gets a line for each item.
const LINE_WIDTH: usize = 100;

/// The sections in their order, each with its comment and whether it holds named tables.
const SECTIONS: [(&str, &str, bool); 5] = [
    ("server", "A public address needs client keys.", false),
    (
        "timeouts",
        "For all providers, unless one has `timeouts` of its own.",
        false,
    ),
    (
        "providers",
        r#""env:NAME" is read from the environment, or from .env beside this file."#,
        true,
    ),
    (
        "routes",
        r#"Clients ask for "provider/model", or for one of these. The first target is preferred."#,
        false,
    ),
    ("clients", "Callers must send one of these keys.", true),
];

/// Each line of `heading` becomes a comment at the top.
pub(super) fn write(heading: &[String], tree: &Value) -> String {
    let comment = |line: &String| format!("# {}", line.replace(char::is_control, " "));
    let mut lines: Vec<_> = heading
        .iter()
        .map(|line| comment(line).trim_end().to_owned())
        .collect();
    for (section, comment, has_tables) in SECTIONS {
        if entries(&tree[section]).next().is_none() {
            continue;
        }
        lines.extend([String::new(), format!("# {comment}")]);
        if !has_tables {
            lines.push(format!("[{section}]"));
            lines.extend(assignments("", &tree[section]));
            continue;
        }
        for (index, (name, table)) in entries(&tree[section]).enumerate() {
            lines.extend((index > 0).then(String::new));
            lines.push(format!("[{section}.{}]", key(name)));
            for (name, value) in entries(table) {
                match name.as_str() {
                    "models" => lines.extend(assignments("models.", value)),
                    _ => lines.push(assignment(&key(name), value)),
                }
            }
        }
    }
    lines.join("\n") + "\n"
}

/// A duration as a config has it.
pub(super) fn seconds(seconds: f64) -> Option<Value> {
    let millis = Duration::try_from_secs_f64(seconds).ok()?.as_millis();
    Some(match millis % 1000 {
        0 => format!("{}s", millis / 1000).into(),
        _ => format!("{millis}ms").into(),
    })
}

/// TOML has no null, so those are left out.
fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let all = table.as_object().into_iter().flatten();
    all.filter(|(_, value)| !value.is_null())
}

fn assignments(prefix: &str, table: &Value) -> Vec<String> {
    let line = |(name, value): (&String, _)| assignment(&format!("{prefix}{}", key(name)), value);
    entries(table).map(line).collect()
}

fn assignment(name: &str, value: &Value) -> String {
    let line = format!("{name} = {}", inline(value));
    match value {
        Value::Array(items) if line.len() > LINE_WIDTH => {
            let rows: Vec<_> = items
                .iter()
                .filter(|it| !it.is_null())
                .map(inline)
                .collect();
            format!("{name} = [\n  {},\n]", rows.join(",\n  "))
        }
        Value::Object(_) if line.len() > LINE_WIDTH && entries(value).next().is_some() => {
            assignments(&format!("{name}."), value).join("\n")
        }
        _ => line,
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<_> = items
                .iter()
                .filter(|it| !it.is_null())
                .map(inline)
                .collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(_) => {
            let pairs = entries(value).map(|(name, it)| format!("{} = {}", key(name), inline(it)));
            match pairs.collect::<Vec<_>>().join(", ") {
                pairs if pairs.is_empty() => "{}".to_owned(),
                pairs => format!("{{ {pairs} }}"),
            }
        }
        // JSON's escapes are TOML's too, but JSON lets this character stand.
        _ => value.to_string().replace('\u{7f}', "\\u007f"),
    }
}

fn key(name: &str) -> String {
    match !name.is_empty() && name.chars().all(is_word) {
        true => name.to_owned(),
        false => inline(&name.into()),
    }
}
