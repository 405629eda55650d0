//! Shows a reply to the stored conversations, on its way to the client.

use super::capacity::BufferReservation;
use super::state::ReplySource;
use crate::conversations::{Conversations, PendingTurn};

/// A request with `store` on.
pub struct Storing {
    turn: PendingTurn,
    /// Counts the turn's copy of the input, which outlasts the request's body.
    buffers: BufferReservation,
    has_opened: bool,
}

impl Storing {
    pub fn new(turn: PendingTurn, mut buffers: BufferReservation) -> Box<Self> {
        buffers.note_copy(turn.size());
        Box::new(Self {
            turn,
            buffers,
            has_opened: false,
        })
    }

    /// Takes a part of a stream that isn't its last. Only the first with any event is read.
    pub fn note_part(
        &mut self,
        conversations: &Conversations,
        bytes: &[u8],
        source: impl FnOnce() -> Option<ReplySource>,
    ) {
        if !self.has_opened
            && let Some(ReplySource { target, key, .. }) = source()
        {
            self.has_opened =
                conversations.note_opening(&mut self.turn, bytes, &target.provider, &key);
            if self.turn.size() == 0 {
                self.buffers.release_body();
            }
        }
    }

    /// Takes a whole reply, or the last part of a stream.
    pub async fn note_ending(
        self: Box<Self>,
        conversations: &Conversations,
        bytes: &[u8],
        source: Option<ReplySource>,
    ) {
        if let Some(ReplySource { target, key, .. }) = source {
            conversations
                .note_ending(self.turn, bytes, &target.provider, &key)
                .await;
        }
    }
}
