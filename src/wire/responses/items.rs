//! Output items: their kinds, their ids, and which of them an event is about.
//!
//! Providers leave out indexes, leave out ids, or give an item a new id in every event, so no
//! single field says which item is meant.

use crate::wire::json::{Json, Text};

/// Follows the prefix of an id that keyweir made up, and that no provider can look up.
pub const MADE_UP: &str = "_kw_";
const MAX_ITEMS: usize = 4096;
const MAX_ID: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Message,
    Reasoning,
    Function,
    Custom,
    /// A hosted tool's work, or whatever else only this format has.
    Other,
}

impl ItemKind {
    pub fn of_item(item: Json<'_>) -> Self {
        match item.get("type").word() {
            "message" => Self::Message,
            "reasoning" => Self::Reasoning,
            "function_call" => Self::Function,
            "custom_tool_call" => Self::Custom,
            _ => Self::Other,
        }
    }

    /// The kind of item that an event fills, by the middle of the event's name.
    pub fn of_subject(subject: &str, event: Json<'_>) -> Option<Self> {
        match subject {
            "output_text" | "refusal" => Some(Self::Message),
            "content_part" if event.get("part").get("type").word() == "reasoning_text" => {
                Some(Self::Reasoning)
            }
            "content_part" => Some(Self::Message),
            "reasoning" | "reasoning_text" => Some(Self::Reasoning),
            "reasoning_summary_text" | "reasoning_summary_part" => Some(Self::Reasoning),
            "function_call_arguments" => Some(Self::Function),
            "custom_tool_call_input" => Some(Self::Custom),
            _ => None,
        }
    }

    /// What OpenAI wants an item's id to start with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Message => "msg",
            Self::Reasoning => "rs",
            Self::Function => "fc",
            Self::Custom => "ctc",
            Self::Other => "tsc",
        }
    }

    pub fn fresh_id(self) -> Text<'static> {
        Text::escaped(format!(
            "{}{MADE_UP}{:032x}",
            self.prefix(),
            fastrand::u128(..)
        ))
    }

    pub fn is_made_up(self, id: &str) -> bool {
        id.strip_prefix(self.prefix())
            .is_some_and(|rest| rest.starts_with(MADE_UP))
    }
}

/// An event's name in two: `response.output_text.delta` is `output_text` and `delta`, and
/// `response.created` is nothing and `created`.
pub fn split_name(name: &str) -> (&str, &str) {
    let name = name.strip_prefix("response.").unwrap_or(name);
    name.rsplit_once('.').unwrap_or(("", name))
}

/// What an event says about the item that it means.
#[derive(Clone, Copy)]
pub struct ItemReference<'a> {
    pub kind: ItemKind,
    index: Option<u64>,
    id: &'a str,
    call_id: &'a str,
}

impl<'a> ItemReference<'a> {
    /// By an item itself, and the event that holds it.
    pub fn of_item(item: Json<'a>, event: Json<'_>) -> Self {
        let id = item.get("id").word();
        let call_id = item.get("call_id").word();
        Self {
            kind: ItemKind::of_item(item),
            index: event.get("output_index").count(),
            id,
            call_id,
        }
    }

    /// By an event that fills an item.
    pub fn of_event(kind: ItemKind, event: Json<'a>) -> Self {
        let index = event.get("output_index").count();
        let id = event.get("item_id").word();
        Self {
            kind,
            index,
            id,
            call_id: "",
        }
    }
}

pub struct ItemSlot<T> {
    pub kind: ItemKind,
    pub done: bool,
    /// Whether an item of the final response has been matched with it.
    claimed: bool,
    index: Option<u64>,
    id: Box<str>,
    call_id: Box<str>,
    pub state: T,
}

impl<T> ItemSlot<T> {
    fn could_be(&self, reference: &ItemReference<'_>) -> bool {
        let ids_differ = !self.call_id.is_empty()
            && !reference.call_id.is_empty()
            && *self.call_id != *reference.call_id;
        self.kind == reference.kind && !ids_differ
    }

    /// llama.cpp names a call by its `call_id` where the item's id belongs.
    fn is_named(&self, reference: &ItemReference<'_>) -> bool {
        let names = [reference.id, reference.call_id]
            .into_iter()
            .filter(|name| !name.is_empty());
        names
            .into_iter()
            .any(|name| *self.id == *name || *self.call_id == *name)
    }
}

/// The items of one reply, in the order in which they began.
#[derive(Default)]
pub struct ItemTable<T>(pub Vec<ItemSlot<T>>);

impl<T: Default> ItemTable<T> {
    /// Begins an item. `None` if the reply already has too many.
    pub fn add(&mut self, reference: &ItemReference<'_>) -> Option<usize> {
        let ItemReference {
            kind,
            index,
            id,
            call_id,
        } = *reference;
        let [id, call_id] = [id, call_id].map(|id| if id.len() > MAX_ID { "" } else { id }.into());
        let state = T::default();
        (self.0.len() < MAX_ITEMS).then(|| {
            self.0.push(ItemSlot {
                kind,
                done: false,
                claimed: false,
                index,
                id,
                call_id,
                state,
            });
            self.0.len() - 1
        })
    }

    /// The item that an event is about, which begins here if none fits.
    pub fn place(&mut self, reference: &ItemReference<'_>) -> Option<usize> {
        let last = |fits: &dyn Fn(&ItemSlot<T>) -> bool| {
            self.0
                .iter()
                .rposition(|slot| slot.could_be(reference) && fits(slot))
        };
        let is_at =
            |slot: &ItemSlot<T>| slot.index.zip(reference.index).is_none_or(|(a, b)| a == b);
        last(&|slot| is_at(slot) && slot.is_named(reference))
            .or_else(|| last(&|slot| !slot.done && slot.is_named(reference)))
            .or_else(|| last(&|slot| !slot.done && is_at(slot)))
            .or_else(|| self.add(reference))
    }

    /// The item that one in the final response repeats: by its name, or else by its order.
    pub fn claim(&mut self, item: Json<'_>) -> Option<usize> {
        let reference = ItemReference::of_item(item, Json::ABSENT);
        let is_free = |slot: &ItemSlot<T>| !slot.claimed && slot.could_be(&reference);
        let named = self
            .0
            .iter()
            .position(|slot| is_free(slot) && slot.is_named(&reference));
        let at = named.or_else(|| self.0.iter().position(is_free));
        let at = at.or_else(|| self.add(&reference))?;
        self.0[at].claimed = true;
        Some(at)
    }
}
