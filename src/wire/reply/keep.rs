//! Keeps the sealed reasoning before each call, for a client that may not send it back.

use crate::wire::json::Text;
use crate::wire::neutral::{Event, Reasoning};

/// More reasoning than this in one reply isn't kept.
const MAX_KEPT: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Keeper {
    unsealed: Text<'static>,
    sealed: Vec<Reasoning<'static>>,
    bytes: usize,
    /// Call ids, each with the sealed reasoning since the call before.
    pub kept: Vec<(Text<'static>, Vec<Reasoning<'static>>)>,
}

impl Keeper {
    pub fn note(&mut self, event: &Event<'_>) {
        match event {
            _ if self.bytes > MAX_KEPT => self.sealed.clear(),
            Event::Reasoning(text) => {
                self.bytes += text.raw().len();
                self.unsealed.push(text);
            }
            Event::Seal(seal) => {
                self.bytes += seal.data.raw().len() + size_of::<Reasoning<'_>>();
                let (text, seal) =
                    (std::mem::take(&mut self.unsealed), Some(seal.clone().into_owned()));
                self.sealed.push(Reasoning { text, seal });
            }
            _ => {}
        }
    }

    /// `id` is the one that the client gets.
    pub fn call(&mut self, id: &Text<'static>) {
        if !self.sealed.is_empty() {
            self.kept.push((id.clone(), std::mem::take(&mut self.sealed)));
        }
    }
}
