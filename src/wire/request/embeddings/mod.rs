//! Embeddings from any provider's API to any client's.
//!
//! A list that is longer than its target takes is sent in parts, one call after another.
//! [`Embeddings`] says what the next call holds, and gathers the vectors until it has them all.

mod api;
mod decode;
mod encode;
mod reply;
mod too_many;
mod vector;

use bytes::Bytes;

pub use self::too_many::too_many_inputs;

use self::decode::EmbeddingRequest;
use super::kind::{CallKind, EmbeddingApi};
use super::{Destination, FieldChanges, Incoming, Outgoing, read};
use crate::wire::json::{Edits, Json, Raw, Tape, Writer};
use crate::wire::{Fault, FaultKind, Usage};

/// The most calls that one list is split into, and the most bytes of vectors that are gathered.
const MOST_PARTS: usize = 2048;
const MOST_GATHERED: usize = 256 << 20;

/// How far one request for embeddings has come.
pub struct Embeddings {
    client: EmbeddingApi,
    /// How many inputs the request has, and how many bytes they have together.
    inputs: usize,
    input_bytes: usize,
    /// Its inputs are in a vendor's own shape, so keyweir can neither split nor count them.
    is_opaque: bool,
    /// How many inputs have their vector.
    done: usize,
    /// The items of the client's reply, from each call so far.
    gathered: Vec<String>,
    tokens: u64,
    /// The length of the vectors that were asked for without `dimensions`.
    full_length: Option<usize>,
    /// A provider has ignored `dimensions`, so keyweir has applied it.
    was_shortened: bool,
}

/// The inputs of one call, which follow those that have their vectors.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingPart {
    api: EmbeddingApi,
    pub inputs: usize,
    /// An estimate.
    pub tokens: u64,
}

/// What a provider's reply to one part comes to.
pub struct PartReply {
    /// `None` if the provider has reported none.
    pub usage: Option<Usage>,
    /// The client's reply, which is empty while parts are left.
    pub body: Result<Bytes, Fault>,
}

impl Embeddings {
    /// `None` for any other kind of request.
    pub fn new(incoming: &Incoming) -> Option<Self> {
        let CallKind::Embeddings(api) = incoming.kind else {
            return None;
        };
        let body = incoming.root();
        let request = EmbeddingRequest { api, body };
        let inputs = request.items().count();
        let has_objects = !request.is_gemini() && request.items().any(Json::is_object);
        Some(Self {
            client: api,
            inputs,
            input_bytes: request.items().map(|item| item.raw().len()).sum(),
            is_opaque: inputs == 0 || has_objects,
            done: 0,
            gathered: Vec::new(),
            tokens: 0,
            full_length: None,
            was_shortened: false,
        })
    }

    pub fn has_parts_left(&self) -> bool {
        (1..self.inputs).contains(&self.done)
    }

    /// How many bytes of vectors are held.
    pub fn held(&self) -> usize {
        self.gathered.iter().map(String::len).sum()
    }

    /// The field that keyweir has applied in the provider's place, if it has.
    pub fn emulated(&self, incoming: &Incoming) -> Option<&'static str> {
        let field = self.request(incoming).dimensions_field();
        self.was_shortened.then_some(field)
    }

    fn request<'a>(&self, incoming: &'a Incoming) -> EmbeddingRequest<'a> {
        EmbeddingRequest {
            api: self.client,
            body: incoming.root(),
        }
    }

    /// As many of the remaining inputs as one call to `to` takes.
    pub fn next_part(
        &self,
        incoming: &Incoming,
        to: &Destination<'_>,
    ) -> Result<EmbeddingPart, Fault> {
        let api = self.client.toward(to);
        let api = api.ok_or_else(|| read::not_in(to.format, "embeddings"))?;
        let request = self.request(incoming);
        let mut part = EmbeddingPart {
            api,
            inputs: self.inputs,
            tokens: incoming.input_tokens,
        };
        if self.is_opaque {
            return Ok(part);
        }
        let most = api.most_inputs(to, api != self.client);
        if self.gathered.len() + (self.inputs - self.done).div_ceil(most) > MOST_PARTS {
            let problem = format!(
                "is too long for a model that takes {most} in a call: keyweir makes at most \
                 {MOST_PARTS} calls for one request; send a shorter list"
            );
            return Err(Fault::field(request.input_field(), problem));
        }
        // Only Gemini's list has settings for each input.
        let settings = |item| {
            let task = request.task(item).filter(|_| api == EmbeddingApi::Cohere);
            (api != EmbeddingApi::GeminiList).then(|| (request.dimensions(item), task))
        };
        let mut items = request.items().skip(self.done).take(most).peekable();
        let first_settings = items.peek().map(|item| settings(*item));
        let mut bytes = 0;
        part.inputs = 0;
        for item in items.take_while(|item| Some(settings(*item)) == first_settings) {
            bytes += item.raw().len() as u64;
            let tokens =
                (incoming.input_tokens.saturating_mul(bytes)).div_ceil(self.input_bytes as u64);
            if part.inputs > 0 && tokens > api.most_tokens() {
                break;
            }
            part.inputs += 1;
            part.tokens = tokens;
        }
        Ok(part)
    }

    /// The path and the request for the next part.
    pub fn prepare(
        &self,
        incoming: &Incoming,
        to: &Destination<'_>,
    ) -> Result<(String, Outgoing), Fault> {
        let part = self.next_part(incoming, to)?;
        let spliced = part.api == self.client;
        let mut changes = FieldChanges::default();
        let body = if !spliced {
            self.translate(incoming, part, to, &mut changes)?
        } else if part.inputs == self.inputs {
            incoming.prepare_any(to).body
        } else {
            let shortened = self.with_only(part, incoming);
            let model = Some(incoming.model.clone());
            Incoming::read_any(incoming.client, model, shortened)?
                .prepare_any(to)
                .body
        };
        let outgoing = Outgoing {
            body,
            spliced,
            reply: Default::default(),
            changes,
            part: Some(part),
        };
        Ok((part.api.path(to), outgoing))
    }

    /// The client's own body, with only the inputs of `part` in its list.
    fn with_only(&self, part: EmbeddingPart, incoming: &Incoming) -> Bytes {
        let request = self.request(incoming);
        let items = request.items().skip(self.done).take(part.inputs);
        let list = Writer::render(|out| _ = out.array(items, |out, item| _ = out.value(item)));
        let mut edits = Edits::default();
        edits.replace(request.list(), Raw(&list));
        let mut out = Writer::with_capacity(list.len() + 256);
        edits.apply(request.body, &mut out);
        out.take()
    }

    fn translate(
        &self,
        incoming: &Incoming,
        part: EmbeddingPart,
        to: &Destination<'_>,
        changes: &mut FieldChanges,
    ) -> Result<Bytes, Fault> {
        let request = self.request(incoming);
        let format = incoming.client.format();
        request.check(format, changes)?;
        // The first call checks every input, so that nothing is paid for a list that must fail.
        let checked = if self.done == 0 {
            self.inputs
        } else {
            part.inputs
        };
        let mut inputs = Vec::new();
        for item in request.items().skip(self.done).take(checked) {
            let input = request.decode(item, changes)?;
            encode::check(part.api, request, &input, to, changes)?;
            if inputs.len() < part.inputs {
                inputs.push(input);
            }
        }
        if let Some(name) = &changes.essential {
            return Err(read::only_in(format, name));
        }
        let mut out = Writer::default();
        encode::encode(part.api, request, &inputs, to, &mut out)?;
        Ok(out.take())
    }

    /// Takes the reply to `part`. `counted` is its tokens, if a header of the reply has them.
    pub fn take_reply(
        &mut self,
        incoming: &Incoming,
        part: EmbeddingPart,
        body: &Bytes,
        counted: Option<u64>,
    ) -> PartReply {
        let mut tape = Tape::default();
        let reply = tape.parse(body).unwrap_or(Json::ABSENT);
        let counted = counted.map(|input| Usage {
            input,
            ..Usage::NONE
        });
        let usage = reply::usage(part.api, reply).or(counted);
        let tokens = usage.map_or(part.tokens, |usage| usage.input);
        PartReply {
            usage,
            body: self.answer(incoming, part, reply, body, tokens),
        }
    }

    fn answer(
        &mut self,
        incoming: &Incoming,
        part: EmbeddingPart,
        reply: Json<'_>,
        body: &Bytes,
        tokens: u64,
    ) -> Result<Bytes, Fault> {
        let request = self.request(incoming);
        let as_it_came = || {
            let edits = reply::complete(reply, request, &incoming.model, tokens);
            if edits.is_empty() {
                return body.clone();
            }
            let mut out = Writer::with_capacity(body.len());
            edits.apply(reply, &mut out);
            out.take()
        };
        if self.is_opaque {
            return Ok(as_it_came());
        }
        let vectors = reply::vectors(part.api, reply)
            .filter(|vectors| vectors.len() == part.inputs)
            .ok_or_else(|| unusable("doesn't have one vector for each input"))?;
        let keeps = self.check_lengths(request, &vectors)?;
        let shortens = keeps.iter().any(Option::is_some);
        let is_whole = part.api == self.client && part.inputs == self.inputs;
        if is_whole && !shortens && reply::is_in_order(reply) {
            return Ok(as_it_came());
        }
        self.gather(request, &vectors, &keeps)?;
        self.was_shortened |= shortens;
        self.tokens = self.tokens.saturating_add(tokens);
        if self.has_parts_left() {
            return Ok(Bytes::new());
        }
        let served = reply.get("model").string();
        let served = served.filter(|_| self.client == EmbeddingApi::OpenAi);
        let model = served.as_deref().unwrap_or(&incoming.model);
        let mut out = Writer::with_capacity(self.held() + 4096);
        let gathered = std::mem::take(&mut self.gathered);
        reply::write(self.client, model, &gathered, self.tokens, &mut out);
        Ok(out.take())
    }

    /// For each vector: how many of its numbers to keep, if it is longer than was asked for.
    fn check_lengths(
        &mut self,
        request: EmbeddingRequest<'_>,
        vectors: &[Json<'_>],
    ) -> Result<Vec<Option<usize>>, Fault> {
        if request.other_numbers().is_some() {
            return Ok(vec![None; vectors.len()]);
        }
        let mut full_length = self.full_length.filter(|_| self.done > 0);
        let mut keeps = Vec::with_capacity(vectors.len());
        for (vector, item) in vectors.iter().zip(request.items().skip(self.done)) {
            let length = vector::length(*vector)
                .ok_or_else(|| unusable("has a vector that isn't a list of numbers"))?;
            let asked = request.dimensions(item).map(|asked| asked as usize);
            if asked.is_none() && *full_length.get_or_insert(length) != length {
                return Err(unusable(
                    "has a vector of another length than those before it",
                ));
            }
            if asked > Some(length) {
                let problem = format!("is above the {length} that this model's vectors have");
                return Err(Fault::field(request.dimensions_field(), problem));
            }
            keeps.push(asked.filter(|asked| *asked < length));
        }
        self.full_length = full_length;
        Ok(keeps)
    }

    fn gather(
        &mut self,
        request: EmbeddingRequest<'_>,
        vectors: &[Json<'_>],
        keeps: &[Option<usize>],
    ) -> Result<(), Fault> {
        let as_base64 = request.wants_base64();
        let has_floats = request.other_numbers().is_none();
        let items = Writer::render(|out| {
            for ((vector, keep), index) in vectors.iter().zip(keeps).zip(self.done..) {
                reply::write_item(self.client, index, out, |out| match has_floats {
                    true => vector::write(*vector, as_base64, *keep, out),
                    false => _ = out.value(*vector),
                });
            }
        });
        let done = self.done + vectors.len();
        // Judged by the vectors so far, so that a list that is far too long pays for one part only.
        if ((self.held() + items.len()) / done).saturating_mul(self.inputs) > MOST_GATHERED {
            let message = format!(
                "the vectors for {} inputs would be over {MOST_GATHERED} bytes; send a shorter list",
                self.inputs
            );
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        self.gathered.push(items);
        self.done = done;
        Ok(())
    }
}

fn unusable(problem: &str) -> Fault {
    Fault::new(FaultKind::Upstream, format!("sent a reply that {problem}"))
}
