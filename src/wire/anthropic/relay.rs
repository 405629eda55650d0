//! A Messages stream for a client of the same format: handed on, with its ending made whole.

use super::encode_reply::{Encoder, write_block_stop, write_message_delta};
use crate::wire::codec::{Relay, StreamEncoder};
use crate::wire::framing::{write_event, write_typed_event};
use crate::wire::json::{Json, Writer};
use crate::wire::neutral::Stop;
use crate::wire::{Fault, Usage};

#[derive(Default)]
pub struct AnthropicRelay {
    open_block: Option<u64>,
    has_stop: bool,
    has_ended: bool,
}

impl AnthropicRelay {
    fn close_block(&mut self, out: &mut Writer) {
        if let Some(index) = self.open_block.take() {
            write_block_stop(index, out);
        }
    }
}

impl Relay for AnthropicRelay {
    fn event(&mut self, name: &str, event: Json<'_>, out: &mut Writer) {
        // Clients go by the `event:` line, which some providers leave out.
        let name = Some(event.get("type").word()).filter(|kind| !kind.is_empty()).unwrap_or(name);
        match name {
            "content_block_start" => self.open_block = event.get("index").count(),
            "content_block_stop" => self.open_block = None,
            "message_delta" => {
                self.close_block(out);
                self.has_stop |= !event.get("delta").get("stop_reason").is_empty();
            }
            "message_stop" if !self.has_stop => return,
            "message_stop" => self.has_ended = true,
            _ => {}
        }
        write_event(out, name, |out| _ = out.value(event));
    }

    fn finish(&mut self, stop: &Stop, usage: &Usage, out: &mut Writer) {
        self.close_block(out);
        if !self.has_stop {
            write_message_delta(stop, usage, out);
        }
        if !self.has_ended {
            write_typed_event(out, "message_stop", |_| {});
        }
    }

    fn fail(&mut self, fault: &Fault, out: &mut Writer) {
        self.close_block(out);
        Encoder::default().fail(fault, out);
    }
}
