//! Tool schemas for providers that want a plain object at the root.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::wire::json::Tape;

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MAX_MEMBERS: usize = 256;

/// A schema whose root has `type: object` and no union. Most already are, and stay as written.
pub fn as_object(schema: Option<&str>) -> Cow<'_, str> {
    let mut tape = Tape::default();
    let is_plain = |schema: &&str| {
        tape.parse(schema.as_bytes()).is_ok_and(|root| {
            root.get("type").word() == "object"
                && UNIONS.iter().all(|union| root.get(union).is_null())
        })
    };
    if let Some(plain) = schema.filter(is_plain) {
        return plain.into();
    }
    let root: Value =
        schema.and_then(|schema| serde_json::from_str(schema).ok()).unwrap_or_default();
    let mut merged = flatten(&root, &root, &mut MAX_MEMBERS.clone());
    merged.insert("type".into(), json!("object"));
    merged.entry("properties").or_insert(json!({}));
    Value::Object(merged).to_string().into()
}

/// One object schema that accepts whatever `schema` accepts. `budget` ends any recursion.
fn flatten(schema: &Value, root: &Value, budget: &mut usize) -> Map<String, Value> {
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    let target = pointer.and_then(|pointer| root.pointer(pointer));
    let mut flat = schema.as_object().cloned().unwrap_or_default();
    let (mut properties, mut required) = (Map::new(), Vec::new());
    add_properties(&flat, &mut properties);
    required.extend(names_required(&flat));
    let mut groups = vec![(true, target.into_iter().collect::<Vec<_>>())];
    groups.extend(
        UNIONS.map(|union| {
            (union == "allOf", schema[union].as_array().into_iter().flatten().collect())
        }),
    );
    for (all_apply, members) in groups {
        let allowed = members.len().min(*budget);
        *budget -= allowed;
        let members: Vec<_> =
            members[..allowed].iter().map(|member| flatten(member, root, budget)).collect();
        for member in &members {
            add_properties(member, &mut properties);
            let by_all =
                |name: &Value| members.iter().all(|other| names_required(other).contains(name));
            let needed =
                names_required(member).into_iter().filter(|name| all_apply || by_all(name));
            required.extend(needed.filter(|name| !required.contains(name)).collect::<Vec<_>>());
        }
    }
    flat.retain(|name, _| !UNIONS.contains(&name.as_str()) && name != "$ref" && name != "required");
    flat.insert("properties".into(), properties.into());
    if !required.is_empty() {
        flat.insert("required".into(), required.into());
    }
    flat
}

fn names_required(schema: &Map<String, Value>) -> Vec<Value> {
    let names = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    names.take(MAX_MEMBERS).cloned().collect()
}

/// A property that members define differently takes any of their forms.
fn add_properties(schema: &Map<String, Value>, to: &mut Map<String, Value>) {
    for (name, form) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let known = to.entry(name).or_insert_with(|| form.clone());
        if known != form {
            match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(forms) if forms.contains(form) => {}
                Some(forms) => forms.push(form.clone()),
                None => *known = json!({ "anyOf": [known.take(), form] }),
            }
        }
    }
}
