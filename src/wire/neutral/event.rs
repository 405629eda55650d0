//! A reply, in no particular format.
//!
//! Decoders give [`ReplyEvent`]s in whatever order the provider sends them. Encoders get [`Block`]s,
//! one after another.

use super::{ReasoningSignature, Stop, ToolName};
use crate::wire::json::{Json, Text};
use crate::wire::{Iteration, Usage};

#[derive(Clone, Debug)]
pub enum ReplyEvent<'a> {
    /// Begins the reply. Its id and its model may be empty.
    Start {
        id: Text<'a>,
        model: Text<'a>,
    },
    Text(Text<'a>),
    Reasoning(Text<'a>),
    /// Ends the reasoning so far, which may be none.
    Signature(ReasoningSignature<'a>),
    /// Begins a call. A reply's calls count from 0. The id may be empty.
    Call {
        id: Text<'a>,
        name: Text<'a>,
    },
    /// A piece of the JSON of a call's arguments.
    Arguments {
        call: usize,
        piece: Text<'a>,
    },
    /// No more arguments follow. A format that doesn't say so needn't give this.
    CallEnd {
        call: usize,
    },
    /// Content that only the provider's own format can say, such as a hosted tool's work.
    Foreign,
    /// The totals so far.
    Usage(Usage),
    /// How the totals divide, if the provider ran a model more than once.
    Iterations(Vec<Iteration>),
    Stop(Stop),
    /// Nothing more follows.
    Done,
    /// The provider's error, as JSON.
    Error(&'a str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Block {
    Text,
    Reasoning,
    /// A tool call, whose text is the JSON of its arguments or, for a freeform tool, the raw input.
    Call {
        id: Text<'static>,
        name: ToolName<'static>,
        freeform: bool,
    },
}

/// What is known of a reply when its first content arrives.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// The provider's id for the reply, or a made-up one.
    pub id: Text<'static>,
    pub model: Text<'static>,
    /// In seconds since the Unix epoch.
    pub created: u64,
    pub usage: Usage,
}

impl Head {
    /// Takes what a provider's `reply` has of these. `time_field` holds when it was created.
    pub fn adopt(&mut self, reply: Json<'_>, time_field: &str) {
        for (field, name) in [(&mut self.id, "id"), (&mut self.model, "model")] {
            if let Some(given) = reply.get(name).filled_text() {
                *field = given.into_owned();
            }
        }
        self.created = reply.get(time_field).count().unwrap_or(self.created);
    }
}

/// A whole reply: the blocks of a stream, collected.
#[derive(Debug, Default)]
pub struct WholeReply {
    pub head: Head,
    pub items: Vec<Item>,
    pub stop: Stop,
    pub usage: Usage,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub block: Block,
    pub text: Text<'static>,
    pub signature: Option<ReasoningSignature<'static>>,
}

impl WholeReply {
    /// The texts of the items that are `block`.
    pub fn texts(&self, block: &Block) -> impl Iterator<Item = &Text<'static>> + Clone {
        let of_kind = self.items.iter().filter(move |item| item.block == *block);
        of_kind
            .map(|item| &item.text)
            .filter(|text| !text.is_empty())
    }
}
