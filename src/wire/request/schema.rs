//! Tool schemas for providers that want a plain object at the root.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ptr;

use serde_json::{Map, Value, json};

use crate::wire::json::Tape;

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MAX_MEMBERS: usize = 256;
const DEEPEST_TARGET: usize = 3;

/// A schema whose root has `type: object` and no union. Most already are, and stay as written.
pub fn as_object(schema: Option<&str>) -> Cow<'_, str> {
    let mut tape = Tape::default();
    let is_plain = |schema: &&str| {
        tape.parse(schema.as_bytes()).is_ok_and(|root| {
            root.get("type").word() == "object"
                && !root.repeats("type")
                && UNIONS.iter().all(|union| root.get(union).is_null())
        })
    };
    if let Some(plain) = schema.filter(is_plain) {
        return plain.into();
    }
    let root: Value =
        schema.and_then(|schema| serde_json::from_str(schema).ok()).unwrap_or_default();
    let mut merger = Merger { root: &root, budget: MAX_MEMBERS, ..Merger::default() };
    let required = merger.add(&root, true);
    let Merger { mut keywords, properties, names, .. } = merger;
    keywords.insert("properties".into(), properties.into());
    if !required.is_empty() {
        let names: BTreeMap<_, _> = names.into_iter().map(|(name, place)| (place, name)).collect();
        let required = required.iter().filter_map(|place| names.get(place).copied());
        keywords.insert("required".into(), required.collect());
    }
    keywords.insert("type".into(), json!("object"));
    Value::Object(keywords).to_string().into()
}

/// Builds one object schema that accepts whatever the root accepts.
#[derive(Default)]
struct Merger<'a> {
    root: &'a Value,
    /// How many more members are looked at.
    budget: usize,
    keywords: Map<String, Value>,
    properties: Map<String, Value>,
    /// Each name that a member requires, and its place among them.
    names: HashMap<&'a str, usize>,
    /// What each member requires. One that is referred to again isn't read again.
    added: HashMap<*const Value, Places>,
}

type Places = BTreeSet<usize>;

impl<'a> Merger<'a> {
    /// Returns the names that `schema` requires. `applies`: it holds whichever member is chosen.
    fn add(&mut self, schema: &'a Value, applies: bool) -> Places {
        let Some(fields) = schema.as_object() else { return Places::new() };
        if let Some(required) = self.added.get(&ptr::from_ref(schema)) {
            return required.clone();
        }
        self.added.insert(schema, Places::new());
        add_properties(fields, &mut self.properties);
        for (name, value) in fields.iter().filter(|(name, _)| applies && is_kept(name)) {
            self.keywords.entry(name).or_insert_with(|| value.clone());
        }
        let names = listed(schema, "required").iter().take(MAX_MEMBERS).filter_map(Value::as_str);
        let mut required: Places = names.map(|name| self.place_of(name)).collect();
        for member in self.target_of(schema).into_iter().chain(self.take(schema, "allOf")) {
            required.extend(self.add(member, applies));
        }
        for union in ["anyOf", "oneOf"] {
            let each = self.take(schema, union).iter().map(|member| self.add(member, false));
            required.extend(each.reduce(|all, one| &all & &one).unwrap_or_default());
        }
        self.added.insert(schema, required.clone());
        required
    }

    fn place_of(&mut self, name: &'a str) -> usize {
        let next = self.names.len();
        *self.names.entry(name).or_insert(next)
    }

    /// As many of a union's members as the budget allows.
    fn take(&mut self, schema: &'a Value, union: &str) -> &'a [Value] {
        let members = listed(schema, union);
        let allowed = members.len().min(self.budget);
        self.budget -= allowed;
        &members[..allowed]
    }

    /// Definitions lie near the root. Deeper targets could lie within each other, and so have the
    /// same text copied many times.
    fn target_of(&mut self, schema: &Value) -> Option<&'a Value> {
        let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
        self.budget = self.budget.checked_sub(1)?;
        self.root.pointer(pointer).filter(|_| pointer.matches('/').count() <= DEEPEST_TARGET)
    }
}

fn is_kept(keyword: &str) -> bool {
    !UNIONS.contains(&keyword) && !matches!(keyword, "$ref" | "required")
}

fn listed<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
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
