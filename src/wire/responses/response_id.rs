//! The ids of the responses that keyweir stores, and of their items.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::items::{ItemKind, MADE_UP};
use crate::wire::json::Text;

const DIGITS: usize = 32;

/// A secret: whoever has it and the stored records can read the conversation. So it has no `Debug`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResponseId(u128);

impl ResponseId {
    pub fn new(random: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(random))
    }

    /// `None` for an id of any other form.
    pub fn parse(id: &str) -> Option<Self> {
        Self::from_digits(id.strip_prefix("resp")?.strip_prefix(MADE_UP)?)
    }

    /// The response that an item with this id came from.
    pub fn of_item(id: &str) -> Option<Self> {
        let (prefix, rest) = id.split_at(id.find('_')?);
        let (digits, _index) = rest.strip_prefix(MADE_UP)?.split_once('_')?;
        Self::from_digits(digits).filter(|_| prefix != "resp")
    }

    fn from_digits(digits: &str) -> Option<Self> {
        let bits = u128::from_str_radix(digits, 16).ok()?;
        (digits.len() == DIGITS).then_some(Self(bits))
    }

    /// The id as a client sees it.
    pub fn expose(self) -> String {
        format!("resp{MADE_UP}{:032x}", self.0)
    }

    /// An item's id holds its response's, so that a reference to it needs no record of its own.
    pub(super) fn item(self, kind: ItemKind, index: u64) -> Text<'static> {
        Text::escaped(format!("{}{MADE_UP}{:032x}_{index}", kind.prefix(), self.0))
    }
}

/// `text` without the secret part of any such id, even of one that is cut short.
pub fn hide_response_ids(text: &str) -> Cow<'_, str> {
    let Some((start, rest)) = text.split_once(MADE_UP) else {
        return text.into();
    };
    let mut hidden = start.to_owned();
    for piece in rest.split(MADE_UP) {
        let after = piece.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        hidden += MADE_UP;
        if piece.len() - after.len() >= DIGITS / 4 {
            hidden += "[redacted]";
            hidden += after;
        } else {
            hidden += piece;
        }
    }
    hidden.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_leads_to_its_response_and_both_ids_can_be_hidden() {
        let id = ResponseId::new([7; 16]);
        let item = id.item(ItemKind::Function, 3);
        assert!(ResponseId::parse(&id.expose()) == Some(id));
        assert!(ResponseId::of_item(item.raw()) == Some(id));
        assert!(ResponseId::of_item(ItemKind::Message.fresh_id().raw()).is_none());
        assert!(ResponseId::parse(&id.expose()[..39]).is_none());
        let text = format!("/{}/{} in_kw_fact", &id.expose()[..30], item.raw());
        assert_eq!(
            hide_response_ids(&text),
            "/resp_kw_[redacted]/fc_kw_[redacted]_3 in_kw_fact"
        );
    }
}
