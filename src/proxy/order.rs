//! What the client ordered, and the call that asks one target for it.

use http::{HeaderMap, HeaderValue};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::room::Holding;
use crate::admission::Repair;
use crate::config::{Key, Provider};
use crate::providers::Call;
use crate::routing::{Go, Target};
use crate::wire::{
    Destination, Fault, FaultKind, Format, Incoming, Issuer, Memory, Omit, Outgoing, Recall,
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

pub struct Order {
    pub incoming: Incoming,
    pub holding: Holding,
    pub purpose: Purpose,
    /// Whether a stream that is cut is to be continued.
    pub resumable: bool,
    /// Stands for the caller and the conversation in the gateway's memory.
    scope: u64,
    /// The client's headers that go with its body to a provider of the same format.
    own_headers: Vec<(&'static str, HeaderValue)>,
}

impl Order {
    pub fn new(
        mut incoming: Incoming,
        holding: Holding,
        purpose: Purpose,
        client: &str,
        resume: bool,
        headers: &HeaderMap,
    ) -> Self {
        let own_headers = incoming.client.own_headers().iter().filter_map(|&name| {
            let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
            let value = HeaderValue::from_bytes(&values.join(&b',')).ok()?;
            (!value.is_empty()).then_some((name, value))
        });
        // Only completions stream in events that keyweir can read. Other replies are held whole.
        incoming.stream &=
            !matches!(purpose, Purpose::Forward { path, .. } if path != "/completions");
        let resumable = resume && incoming.stream && purpose == Purpose::Generate;
        let scope = xxh3_64_with_seed(client.as_bytes(), incoming.conversation);
        Self { scope, own_headers: own_headers.collect(), incoming, holding, purpose, resumable }
    }

    pub fn recall<'m>(&self, memory: &'m Memory, provider: &Provider, key: &Key) -> Recall<'m> {
        Recall { memory, issuer: Issuer::new(&provider.name, key.fingerprint), scope: self.scope }
    }

    /// The call for the target and key of `go`. `answered` is the text that it is to continue.
    pub fn call(
        &self,
        go: &Go,
        answered: Option<&str>,
        memory: &Memory,
    ) -> Result<(Call, Outgoing), Fault> {
        let Target { provider, model, settings } = &go.target;
        let endpoint = self.choose_endpoint(&go.target)?;
        let mut to = Destination {
            format: provider.endpoints[endpoint].format,
            model,
            quirks: &settings.quirks,
            max_output: go.target.max_output(&self.incoming.prompt, self.incoming.max_tokens),
            context_window: settings.context_window,
            omit: Omit::default(),
            answered,
            recall: Some(self.recall(memory, provider, go.lease.key())),
        };
        go.repairs.iter().for_each(|repair| apply(*repair, &mut to));
        let at = &provider.endpoints[endpoint];
        let (target, mut outgoing) = match self.purpose {
            Purpose::Generate => {
                let outgoing = self.incoming.prepare(&to)?;
                let own = self.incoming.client.own_path().filter(|_| outgoing.spliced);
                let usual = || at.generating(&to, self.incoming.stream);
                (own.map_or_else(usual, |path| at.target(path)), outgoing)
            }
            Purpose::Forward { path, .. } => {
                (at.target(&to.path(path)), self.incoming.prepare_any(&to))
            }
        };
        let call = Call {
            provider: provider.clone(),
            endpoint,
            key: go.lease.key().clone(),
            target,
            headers: if outgoing.spliced { self.own_headers.clone() } else { Vec::new() },
            conversation: self.scope,
            body: std::mem::take(&mut outgoing.body),
        };
        Ok((call, outgoing))
    }

    fn choose_endpoint(&self, Target { provider, settings, .. }: &Target) -> Result<usize, Fault> {
        let serving =
            |format| provider.endpoints.iter().position(|endpoint| endpoint.format == format);
        match self.purpose {
            Purpose::Generate => {
                Ok(provider.endpoint_for(settings, self.incoming.client.format()))
            }
            Purpose::Forward { formats, .. } => formats.iter().copied().find_map(serving).ok_or_else(|| {
                let (provider, format) = (&provider.name, self.incoming.client.format());
                let message = format!("this route isn't translated, and {provider} doesn't serve the {format} format; use another model");
                Fault::new(FaultKind::Invalid, message)
            }),
        }
    }
}

fn apply(repair: Repair, to: &mut Destination<'_>) {
    match repair {
        Repair::StripReasoning => to.omit.seals = true,
        Repair::NoPrefill => to.omit.prefill = true,
        Repair::NoStreamOptions => to.omit.stream_options = true,
        Repair::NoReasoningSwitch => to.omit.reasoning_switch = true,
        Repair::MaxTokens(most) => {
            to.max_output = Some(to.max_output.map_or(most, |known| known.min(most)))
        }
    }
}
