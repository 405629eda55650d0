//! Tells when the JSON of a call's arguments, arriving in pieces, has closed.

use crate::wire::json::Text;

#[derive(Debug, Default)]
pub struct Brackets {
    begun: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Brackets {
    pub fn feed(&mut self, piece: &Text<'_>) {
        for character in piece.chars() {
            self.begun |= !character.is_whitespace();
            match character {
                _ if std::mem::take(&mut self.escaped) => {}
                '"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = character == '\\',
                '{' | '[' => self.depth += 1,
                '}' | ']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn is_closed(&self) -> bool {
        self.begun && self.depth == 0 && !self.in_string
    }
}
