//! Applies the quirks that drop, rename, default or force a field, to a body in any format.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Dropped;
use crate::wire::json::{Edits, Json, Tape, Writer};
use crate::wire::{Format, Quirks};

pub fn apply_quirks(
    mut body: Bytes,
    quirks: &Quirks,
    format: Format,
    dropped: &mut Dropped,
) -> Bytes {
    let drops = || quirks.drop.iter().filter_map(|field| path_in(format, field));
    if drops().next().is_some() || !quirks.rename.is_empty() || !quirks.model_field {
        body = edited(body, |root, edits| {
            if !quirks.model_field {
                edits.remove(root, "model");
            }
            for path in drops() {
                visit(root, path, &mut |object, name| {
                    dropped.add_if(path, edits.remove(object, name))
                });
            }
            for (field, new) in &quirks.rename {
                let Some(path) = path_in(format, field) else { continue };
                visit(root, path, &mut |object, name| rename(object, name, new, edits));
            }
        });
    }
    // These see the names after renaming.
    if !quirks.default.is_empty() || !quirks.force.is_empty() {
        body = edited(body, |root, edits| {
            fill(root, &nested(&quirks.default, format), &nested(&quirks.force, format), edits);
        });
    }
    body
}

/// A field's dotted path, unless it is for another format only, as `chat:store` may be.
fn path_in(format: Format, field: &str) -> Option<&str> {
    match field.split_once(':') {
        Some((only, path)) if Format::ALL.iter().any(|known| known.name() == only) => {
            (only == format.name()).then_some(path)
        }
        _ => Some(field),
    }
}

fn edited(body: Bytes, edit: impl FnOnce(Json<'_>, &mut Edits)) -> Bytes {
    let (mut tape, mut edits) = (Tape::default(), Edits::default());
    let Ok(root) = tape.parse(&body) else { return body };
    edit(root, &mut edits);
    if edits.is_empty() {
        return body;
    }
    let mut out = Writer::with_capacity(body.len() + 256);
    edits.apply(root, &mut out);
    out.take()
}

/// Calls `found` with each object that a dotted path leads to, and the path's last name.
/// A list on the way stands for each of its items.
fn visit(value: Json<'_>, path: &str, found: &mut dyn FnMut(Json<'_>, &str)) {
    for object in value.one_or_many() {
        match path.split_once('.') {
            Some((name, rest)) => visit(object.get(name), rest, found),
            None => found(object, path),
        }
    }
}

/// If the client sent both names, the provider's own wins.
fn rename(object: Json<'_>, old: &str, new: &str, edits: &mut Edits) {
    let new = new.rsplit('.').next().unwrap_or(new);
    if object.get(old).is_null() || !object.get(new).is_null() {
        edits.remove(object, old);
    } else {
        edits.remove(object, new);
        edits.rename(object, old, new);
    }
}

/// Turns dotted names into nested objects.
fn nested(fields: &serde_json::Map<String, Value>, format: Format) -> Value {
    let mut root = json!({});
    for (field, value) in fields {
        let Some(path) = path_in(format, field) else { continue };
        let wrapped = path.rsplit('.').fold(value.clone(), |inner, name| json!({ name: inner }));
        merge(&mut root, &wrapped);
    }
    root
}

fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (name, value) in over {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (base, over) => over.clone_into(base),
    }
}

fn fill(object: Json<'_>, default: &Value, force: &Value, edits: &mut Edits) {
    let mut both = default.clone();
    merge(&mut both, force);
    for (name, value) in both.as_object().into_iter().flatten() {
        let sent = object.get(name);
        if sent.is_object() && value.is_object() {
            fill(sent, &default[name], &force[name], edits);
        } else if sent.is_null() || !force[name].is_null() {
            edits.set(object, name, value);
        }
    }
}
