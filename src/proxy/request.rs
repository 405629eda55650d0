//! What the client asked for, and the call that asks one target for it.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::capacity::BufferReservation;
use crate::config::{Endpoint, Key, Provider};
use crate::limits::Time;
use crate::providers::UpstreamRequest;
use crate::routing::{Plan, Target};
use crate::wire::{
    CallKind, Destination, Embeddings, Fault, FaultKind, Format, Incoming, Issuer, Outgoing,
    ReplyOptions, ReplyWriter, ResponseId, Rule, ScopedSignatures, SignatureCache,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Generate,
    /// A call that only providers of one of `formats` take, at `path`.
    Forward {
        formats: &'static [Format],
        path: &'static str,
    },
}

pub struct ClientRequest {
    pub incoming: Incoming,
    pub buffers: BufferReservation,
    pub purpose: Purpose,
    /// How far a request for embeddings has come.
    pub embeddings: Option<Box<Embeddings>>,
    /// The id of the reply, if keyweir stores it.
    pub response_id: Option<ResponseId>,
    /// Whether a stream that is cut is to be continued.
    resumable: bool,
    /// Stands for the caller and the conversation in the gateway's memory.
    scope: u64,
    /// The client's headers that go with its body to a provider of the same format.
    own_headers: Vec<(&'static str, HeaderValue)>,
}

impl ClientRequest {
    pub fn new(
        mut incoming: Incoming,
        buffers: BufferReservation,
        purpose: Purpose,
        client: &str,
        resume: bool,
        headers: &HeaderMap,
    ) -> Self {
        let own_headers = incoming.client.own_headers().iter().filter_map(|&name| {
            let values: Vec<_> = headers
                .get_all(name)
                .iter()
                .map(HeaderValue::as_bytes)
                .collect();
            let value = HeaderValue::from_bytes(&values.join(&b',')).ok()?;
            (!value.is_empty()).then_some((name, value))
        });
        // Other replies are held whole, as keyweir can't read their events.
        incoming.stream &= purpose == Purpose::Generate
            || matches!(incoming.kind, CallKind::Completion | CallKind::Transcript);
        let resumable = resume && incoming.stream && purpose == Purpose::Generate;
        let scope = xxh3_64_with_seed(client.as_bytes(), incoming.conversation);
        Self {
            scope,
            response_id: None,
            own_headers: own_headers.collect(),
            embeddings: Embeddings::new(&incoming).map(Box::new),
            incoming,
            buffers,
            purpose,
            resumable,
        }
    }

    /// An empty reply to this request, in its format.
    pub fn new_output(&self, now: Time) -> ReplyWriter {
        ReplyWriter::new(ReplyOptions {
            client: self.incoming.client,
            stream: self.incoming.stream,
            wants_usage: self.incoming.wants_usage,
            input_estimate: self.incoming.input_tokens,
            resumable: self.resumable,
            created: now.unix().as_secs(),
        })
        .stored_as(self.response_id.map(|id| id.expose().into()))
    }

    /// Frees the body once the reply has begun, as only resuming a cut stream would need it again.
    pub fn release_unless_resumable(&mut self) {
        if !self.resumable {
            self.incoming.release();
            self.buffers.release_body();
        }
    }

    pub fn signatures<'m>(
        &self,
        signature_cache: &'m SignatureCache,
        provider: &Provider,
        key: &Key,
    ) -> ScopedSignatures<'m> {
        ScopedSignatures {
            signature_cache,
            issuer: Issuer::new(&provider.name, key.fingerprint),
            scope: self.scope,
        }
    }

    /// The call that asks `target` with `key`. `repairs` are those that this request has needed there,
    /// and `answered` is the text that it is to continue.
    pub fn call(
        &self,
        target: &Target,
        key: &Arc<Key>,
        repairs: &[Rule],
        answered: Option<&str>,
        signature_cache: &SignatureCache,
    ) -> Result<(UpstreamRequest, Outgoing), Fault> {
        let Target {
            provider,
            model,
            settings,
        } = target;
        let learned: Cow<'_, [Rule]> = match repairs {
            [] => Cow::Borrowed(&settings.learned),
            _ => [&settings.learned, repairs].concat().into(),
        };
        let rerouted = self.ruled_endpoint(provider, learned.iter());
        let endpoint = rerouted.map_or_else(|| self.choose_endpoint(target), Ok)?;
        let at = &provider.endpoints[endpoint];
        let to = Destination {
            learned: &learned,
            max_output: target.max_output(&self.incoming.prompt, self.incoming.max_tokens),
            context_window: settings.context_window,
            answered,
            signatures: Some(self.signatures(signature_cache, provider, key)),
            ..Destination::new(at.format, model, &settings.quirks)
        };
        let (path, mut outgoing) = match self.purpose {
            Purpose::Generate => {
                let outgoing = self.incoming.prepare(&to)?;
                let own = self.incoming.client.own_path().filter(|_| outgoing.spliced);
                let usual = || at.generating(&to, self.incoming.stream);
                (own.map_or_else(usual, |path| at.target(path)), outgoing)
            }
            Purpose::Forward { .. } if let Some(embeddings) = &self.embeddings => {
                let (path, outgoing) = embeddings.prepare(&self.incoming, &to)?;
                (at.target(&path), outgoing)
            }
            Purpose::Forward { path, .. } => {
                (at.target(&to.path(path)), self.incoming.prepare_any(&to))
            }
        };
        if rerouted.is_some() && at.format != self.incoming.client.format() {
            outgoing.changes.note_adjusted("endpoint");
        }
        if self.response_id.is_some() {
            outgoing.changes.note_emulated("store");
        }
        let mut call = UpstreamRequest::new(provider.clone(), endpoint, key.clone(), path);
        call.conversation = self.scope;
        call.body = std::mem::take(&mut outgoing.body);
        let form_type = self.incoming.form_type().cloned();
        call.headers
            .extend(form_type.map(|it| ("content-type", it)));
        for (name, value) in self.own_headers.iter().filter(|_| outgoing.spliced) {
            let kept = to.header(
                name,
                value.to_str().unwrap_or_default(),
                &mut outgoing.changes,
            );
            let kept = HeaderValue::try_from(kept)
                .ok()
                .filter(|kept| !kept.is_empty());
            call.headers.extend(kept.map(|kept| (*name, kept)));
        }
        Ok((call, outgoing))
    }

    /// The tokens of the next call for embeddings, if it goes to `target`.
    pub fn part_tokens(&self, target: &Target) -> Option<u64> {
        let at = &target.provider.endpoints[embedding_endpoint(&self.incoming, target)?];
        let to = Destination {
            learned: &target.settings.learned,
            ..Destination::new(at.format, &target.model, &target.settings.quirks)
        };
        let part = self.embeddings.as_ref()?.next_part(&self.incoming, &to);
        part.ok().map(|part| part.tokens)
    }

    /// The endpoint to which one of `rules` sends this request.
    fn ruled_endpoint<'r>(
        &self,
        provider: &Provider,
        rules: impl Iterator<Item = &'r Rule>,
    ) -> Option<usize> {
        let format = self
            .incoming
            .ruled_format(rules, |format| serving(provider, format).is_some());
        serving(
            provider,
            format.filter(|_| self.purpose == Purpose::Generate)?,
        )
    }

    fn choose_endpoint(&self, target: &Target) -> Result<usize, Fault> {
        let provider = &target.provider;
        let settings = &target.settings;
        let format = self.incoming.client.format();
        let Purpose::Forward { formats, .. } = self.purpose else {
            let rules = settings.quirks.rules.0.iter().map(|(_, rule)| rule);
            let ruled = self.ruled_endpoint(provider, rules);
            let ruled = ruled.filter(|_| settings.format.is_none());
            return Ok(ruled.unwrap_or_else(|| provider.endpoint_for(settings, format)));
        };
        if self.embeddings.is_some() {
            return embedding_endpoint(&self.incoming, target).ok_or_else(|| {
                let message = format!(
                    "{target} has no API for embeddings that keyweir knows; use another model"
                );
                Fault::new(FaultKind::Invalid, message)
            });
        }
        let mut endpoints = formats.iter().filter_map(|it| serving(provider, *it));
        endpoints.next().ok_or_else(|| {
            let message = format!(
                "this route isn't translated, and {} doesn't serve the {format} format; \
                 use another model",
                provider.name
            );
            Fault::new(FaultKind::Invalid, message)
        })
    }
}

/// The provider's endpoint for `format`.
fn serving(provider: &Provider, format: Format) -> Option<usize> {
    provider.endpoints.iter().position(|at| at.format == format)
}

/// Vectors from different models don't mix, so a request for embeddings keeps to the model of the
/// first target that has any. That depends on the config alone, and so is the same for each request.
pub fn keep_to_one_embedding_model(incoming: &Incoming, plan: &mut Plan) {
    if !matches!(incoming.kind, CallKind::Embeddings(_)) || plan.policy.same_embeddings {
        return;
    }
    let embeds = |target: &&Target| embedding_endpoint(incoming, target).is_some();
    if let Some(first) = plan.targets.iter().find(embeds) {
        let model = first.model.clone();
        plan.narrow(|target| target.model == model);
    }
}

/// Where a target is asked for embeddings: in the client's own format if it can be.
fn embedding_endpoint(incoming: &Incoming, target: &Target) -> Option<usize> {
    let CallKind::Embeddings(api) = incoming.kind else {
        return None;
    };
    let settings = &target.settings;
    let embeds = |(_, at): &(usize, &Endpoint)| {
        let to = Destination::new(at.format, &target.model, &settings.quirks);
        api.toward(&to).is_some() && (!at.named_only || settings.format == Some(at.format))
    };
    let endpoints = target.provider.endpoints.iter().enumerate().filter(embeds);
    let best = endpoints.min_by_key(|(_, at)| at.format != incoming.client.format());
    best.map(|(index, _)| index)
}
