//! From a client's body to a provider's: spliced if the format is the same, else translated.

pub mod adjust;
mod caching;
mod destination;
mod embeddings;
mod emulate;
pub mod essential;
mod estimate;
mod field_changes;
mod form;
mod forwarded;
mod history;
mod ids;
mod image_labels;
mod incoming;
mod kind;
mod media;
mod pairing;
pub mod read;
pub(super) mod recording;
pub mod schema;
mod tools;

use bytes::Bytes;

pub use destination::Destination;
#[cfg(any(test, fuzzing))]
pub use destination::RuleEffects;
pub use embeddings::{EmbeddingPart, Embeddings, too_many_inputs};
pub use emulate::ReplyPlan;
pub use estimate::{Prompt, TokenEstimator};
pub use field_changes::FieldChanges;
pub(super) use forwarded::reported_usage;
pub use forwarded::{forwarded_usage, path_segment};
pub use ids::IdRule;
pub use incoming::Incoming;
pub use kind::CallKind;
pub use tools::ToolAliases;

use super::json::{Edits, Json, Text, Writer};
use super::neutral::{Content, Message, MessageRole, Part, Request};
use super::quirks::{Rule, ThinkingMode};
use super::{Fault, FaultKind, Format};

const CONTINUE: &str = "Your last message was cut off. Continue it from exactly where it stops, \
    without repeating any of it and without any remark.";

/// A request that is ready for one provider.
#[derive(Debug)]
pub struct Outgoing {
    pub body: Bytes,
    /// Whether this is the client's own body, in the client's own format.
    pub spliced: bool,
    pub reply: ReplyPlan,
    pub changes: FieldChanges,
    /// The inputs that it holds, if it is a call for embeddings.
    pub part: Option<EmbeddingPart>,
}

impl Incoming {
    /// The request for `to`. Fails if that model can't be asked this without changing its meaning.
    pub fn prepare(&self, to: &Destination<'_>) -> Result<Outgoing, Fault> {
        let to = &to.under_rules(self.root());
        let mut changes = FieldChanges::default();
        if to.lowered(self.max_tokens).is_some() {
            changes.note_adjusted("max_tokens");
        }
        if to.effects.omits_prefill && to.answered.is_none() {
            changes.note_adjusted("prefill");
        }
        let spliced = self.client.format() == to.format
            && to.answered.is_none()
            && !to.effects.omits_prefill
            && !self.client.is_mixed(self.root());
        let mut reply = ReplyPlan::default();
        let body = if spliced {
            reply.aliases.native = self.client.has_native_tools(self.root());
            self.edited(|root, edits| self.client.splice(root, to, edits, &mut changes))
        } else {
            self.translate(to, &mut reply, &mut changes)?
        };
        let body = adjust::adjust(body, to, &mut reply, &mut changes)?;
        if spliced && reply.edits_reply() && self.client.needs_relay(self.root()) {
            let field = match reply.stops.is_empty() {
                true if reply.single_call => "parallel_tool_calls",
                true => "stream",
                false => "stop",
            };
            let problem = "isn't taken by this model, and keyweir can't apply it to a reply with \
                several choices, log probabilities or custom tools; remove it, or use another model";
            return Err(Fault::field(field, problem));
        }
        Ok(Outgoing {
            body,
            spliced,
            reply,
            changes,
            part: None,
        })
    }

    /// The format that the last of `rules` which fits this request names, among those `served`.
    pub fn ruled_format<'r>(
        &self,
        rules: impl Iterator<Item = &'r Rule>,
        served: impl Fn(Format) -> bool,
    ) -> Option<Format> {
        let fits =
            |rule: &Rule| adjust::selector::holds(&rule.when, self.root(), self.client.format());
        rules
            .filter_map(|rule| rule.format.filter(|format| served(*format) && fits(rule)))
            .last()
    }

    /// The reply, if the request only asks for its model to be loaded.
    pub fn acknowledgement(&self) -> Option<String> {
        self.client.acknowledge(self.root(), &self.model)
    }

    fn edited(&self, edit: impl FnOnce(Json<'_>, &mut Edits)) -> Bytes {
        let root = self.root();
        let mut edits = Edits::default();
        edit(root, &mut edits);
        if edits.is_empty() {
            return self.bytes();
        }
        let mut out = Writer::with_capacity(self.size() + 256);
        edits.apply(root, &mut out);
        out.take()
    }

    fn translate(
        &self,
        to: &Destination<'_>,
        reply: &mut ReplyPlan,
        changes: &mut FieldChanges,
    ) -> Result<Bytes, Fault> {
        let upstream = to.format.upstream();
        let reader = incoming::body_reader(self.client, self.root());
        let mut request = reader.decode(self.root(), changes)?;
        if let Some(name) = &changes.essential {
            return Err(read::only_in(reader.format(), name));
        }
        tools::drop_hosted(&request, reader.format(), changes)?;
        request.stream = self.stream;
        request.max_tokens = to.lowered(request.max_tokens).or(request.max_tokens);
        if to.effects.thinking == Some(ThinkingMode::None) {
            changes.note_dropped_if(
                "reasoning",
                request.thinking.take().is_some_and(|it| !it.is_off()),
            );
        }
        if let Some(signatures) = to.signatures.filter(|_| !self.client.keeps_signatures()) {
            reply.history = signatures.restore(&mut request);
        }
        drop_foreign_signatures(&mut request, to);
        let is_loop = caching::is_loop(&request, self.input_tokens);
        if let Some(answered) = to.answered {
            add_answer(&mut request, answered)?;
        }
        let usually_prefills = to.answered.is_none() || upstream.prefills();
        if to.effects.omits_prefill || !to.quirks.prefill.unwrap_or(usually_prefills) {
            ask_to_continue(&mut request);
        }
        reply.aliases = tools::legalize(&mut request)?;
        history::put_in_order(&mut request, upstream.ids().with(to.quirks.tool_ids))?;
        if request.messages.is_empty() {
            return Err(Fault::new(
                FaultKind::Invalid,
                "the request has no message with content",
            ));
        }
        let abilities = upstream.abilities(to);
        emulate::emulate(&mut request, to.format, abilities, reply)?;
        caching::place_markers(&mut request, is_loop, abilities, to, changes);
        caching::choose_key(&mut request, is_loop, abilities, to, changes);
        let mut out = Writer::with_capacity(self.size() + self.size() / 16 + 512);
        upstream.encode(&request, to, &mut out, changes)?;
        Ok(out.take())
    }
}

fn drop_foreign_signatures(request: &mut Request<'_>, to: &Destination<'_>) {
    for part in request
        .messages
        .iter_mut()
        .flat_map(|message| &mut message.parts)
    {
        if let Content::Reasoning(reasoning) = &mut part.content {
            reasoning
                .signature
                .take_if(|signature| !to.takes(signature));
        }
    }
}

/// Adds the answer so far, as a final assistant message.
fn add_answer<'a>(request: &mut Request<'a>, answered: &'a str) -> Result<(), Fault> {
    if request.output.is_some() {
        return Err(Fault::new(
            FaultKind::Upstream,
            "structured output can't be continued",
        ));
    }
    // Providers refuse a prefill that ends in white space, or that comes with reasoning.
    let answered = answered.trim_end();
    if !answered.is_empty() {
        let parts = vec![Text::plain(answered).into()];
        request.messages.push(Message {
            role: MessageRole::Assistant,
            parts,
        });
        request.thinking = None;
    }
    Ok(())
}

/// For a model that won't go on from a final assistant message by itself.
fn ask_to_continue(request: &mut Request<'_>) {
    let is_said = |part: &Part<'_>| !part.text().is_some_and(Text::is_blank);
    let last = request
        .messages
        .iter()
        .rfind(|message| message.parts.iter().any(is_said));
    if last.is_some_and(|last| last.role == MessageRole::Assistant) {
        let parts = vec![Text::plain(CONTINUE).into()];
        request.messages.push(Message {
            role: MessageRole::User,
            parts,
        });
    }
}

/// A body in the provider's format, after the rules of `to`. Tests need this for Converse, which no
/// client speaks.
#[cfg(any(test, fuzzing))]
pub fn adjusted(body: Bytes, to: &Destination<'_>) -> Result<Bytes, Fault> {
    let to = to.under_rules(Json::ABSENT);
    adjust::adjust(
        body,
        &to,
        &mut ReplyPlan::default(),
        &mut FieldChanges::default(),
    )
}
