//! Readies a request that has state: writes out what keyweir has stored of its history, finds who
//! holds the rest, and works out what its own turn adds.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use ring::rand::{SystemRandom, generate};

use super::history::{TurnReader, too_long};
use super::holder::KeyConstraint;
use super::pending::PendingTurn;
use super::record::{InputDigest, RecordKey, TurnInput};
use super::{Conversations, not_found};
use crate::clients::ClientId;
use crate::config::Config;
use crate::wire::stored_reply::output_items;
use crate::wire::{
    Fault, FaultKind, Incoming, InputItem, Mention, PREVIOUS_RESPONSE, ResponseId, ResponsesRequest,
};

/// The most ids that are looked up for one request.
const MOST_IDS: usize = 10_000;

#[derive(Default)]
pub struct Resolved {
    pub keys: KeyConstraint,
    /// `None` if the request has `store` off.
    pub turn: Option<PendingTurn>,
}

/// What comes before a request's own input.
#[derive(Default)]
struct Prefix {
    /// The stored turns that it is made of, the latest first.
    turns: Vec<ResponseId>,
    items: Vec<String>,
    /// The provider's response that it starts with.
    provider_previous: Option<String>,
}

impl Conversations {
    /// Replaces `incoming` with what `read` makes of its body with the history written out.
    /// keyweir stores the turn only if it `may_store`.
    pub async fn resolve(
        &self,
        incoming: &mut Incoming,
        owner: ClientId,
        config: &Config,
        may_store: bool,
        read: impl FnOnce(Bytes) -> Result<Incoming, Fault>,
    ) -> Result<Resolved, Fault> {
        let Some(request) = ResponsesRequest::of(incoming) else {
            return Ok(Resolved::default());
        };
        let max_body = config.server.max_body;
        let stores = request.stores();
        let is_ours = may_store && stores && !request.is_for_provider();
        let id = (is_ours && !config.conversations.is_off())
            .then(mint)
            .flatten();
        let previous = request.previous().map(String::from);

        let mut reader = TurnReader::new(&self.storage, &owner, max_body);
        let prefix = read_prefix(&mut reader, previous.as_deref()).await?;
        let is_rewritten = !prefix.turns.is_empty() || request.has_own_items();
        let sent = match is_rewritten || id.is_some() {
            true => request.items(),
            false => Vec::new(),
        };
        let last_quoted = sent.iter().rev().find_map(|it| ResponseId::of_item(&it.id));
        let items = replace_references(&mut reader, sent, max_body).await?;
        if is_rewritten {
            let all = prefix.items.iter().chain(&items).map(String::as_str);
            let body = request.with_input(all, prefix.provider_previous.as_deref());
            if body.len() > max_body {
                return Err(too_long(max_body));
            }
            *incoming = read(body)?;
        }

        let mentions = ResponsesRequest::of(incoming).map(ResponsesRequest::mentions);
        let mentions = mentions.unwrap_or_default();
        let keys = self
            .find_holders(&mentions, &owner, &mut reader.found)
            .await?;
        if !stores {
            return Ok(Resolved { keys, turn: None });
        }
        let input = match (id, &previous) {
            (None, _) => TurnInput::default(),
            (_, Some(_)) => after_prefix(prefix, items),
            (_, None) => beyond_repeated(&mut reader, last_quoted, items).await,
        };
        let depends_on = reader.found;
        let turn = PendingTurn {
            id,
            input,
            previous,
            depends_on,
            known_ids: mentions.into_iter().map(|mention| mention.id).collect(),
            owner,
        };
        let turn = Some(turn);
        Ok(Resolved { keys, turn })
    }

    /// An id that keyweir has no record of is left to the provider, unless it is of keyweir's form.
    /// The locators of the others are added to `found`.
    async fn find_holders(
        &self,
        mentions: &[Mention],
        owner: &ClientId,
        found: &mut Vec<String>,
    ) -> Result<KeyConstraint, Fault> {
        check_count(mentions.len())?;
        let keys: Vec<_> = mentions
            .iter()
            .map(|it| RecordKey::holder(&it.id))
            .collect();
        let (holders, _) = self.holders.find(&keys, &self.storage).await;
        let mut constraint = KeyConstraint::default();
        for ((mention, key), holder) in mentions.iter().zip(&keys).zip(holders) {
            let Mention { id, field, .. } = mention;
            let is_ours = ResponseId::parse(id).or(ResponseId::of_item(id)).is_some();
            match holder {
                Some(holder) if holder.owner == *owner => {
                    found.push(key.locator());
                    constraint.add(holder, field, mention.is_essential);
                }
                None if !is_ours => {}
                _ => return Err(not_found(field)),
            }
        }
        Ok(constraint)
    }
}

fn mint() -> Option<ResponseId> {
    let random = generate::<[u8; 16]>(&SystemRandom::new()).ok()?;
    Some(ResponseId::new(random.expose()))
}

fn check_count(ids: usize) -> Result<(), Fault> {
    if ids > MOST_IDS {
        let message = format!("the request refers to over {MOST_IDS} stored ids; send fewer");
        return Err(Fault::new(FaultKind::Invalid, message));
    }
    Ok(())
}

/// An id of keyweir's form that isn't stored here is treated like a provider's, since the provider
/// may be another keyweir.
async fn read_prefix(reader: &mut TurnReader<'_>, previous: Option<&str>) -> Result<Prefix, Fault> {
    let chain = match previous.and_then(ResponseId::parse) {
        Some(id) => reader.chain(id).await?,
        None => None,
    };
    let Some(mut chain) = chain else {
        return Ok(Prefix {
            provider_previous: previous.map(String::from),
            ..Prefix::default()
        });
    };
    let items = reader.items(&mut chain, true).await?;
    Ok(Prefix {
        items: items.ok_or_else(|| not_found(PREVIOUS_RESPONSE))?,
        provider_previous: chain.inputs.pop().and_then(|first| first.provider_previous),
        turns: chain.ids,
    })
}

/// The JSON of each item, with each stored item in place of the reference to it.
async fn replace_references(
    reader: &mut TurnReader<'_>,
    sent: Vec<InputItem<'_>>,
    max_body: usize,
) -> Result<Vec<String>, Fault> {
    let referred: BTreeSet<_> = sent
        .iter()
        .filter(|item| item.is_reference)
        .filter_map(|item| ResponseId::of_item(&item.id))
        .collect();
    check_count(referred.len())?;
    let responses = reader.responses(&Vec::from_iter(referred)).await?;
    let stored: HashMap<_, _> = responses.values().flat_map(|it| output_items(it)).collect();
    let mut items = Vec::with_capacity(sent.len());
    let mut added = 0;
    for item in sent {
        let Some(json) = stored.get(&*item.id).filter(|_| item.is_reference) else {
            items.push(item.json.into_owned());
            continue;
        };
        // A short body can refer to one long item many times.
        added += json.len();
        if added > max_body {
            return Err(too_long(max_body));
        }
        items.push(json.clone());
    }
    Ok(items)
}

/// The input of a turn that names the response which it continues.
fn after_prefix(prefix: Prefix, items: Vec<String>) -> TurnInput {
    let mut input = TurnInput {
        follows_output: !prefix.turns.is_empty(),
        provider_previous: prefix.provider_previous,
        items,
        ..TurnInput::default()
    };
    input.name_earlier(&prefix.turns);
    input
}

/// The input of a turn that sends its whole history. If that starts with the input of the latest
/// stored turn that it quotes, only the rest is new.
async fn beyond_repeated(
    reader: &mut TurnReader<'_>,
    last_quoted: Option<ResponseId>,
    mut items: Vec<String>,
) -> TurnInput {
    let mut input = TurnInput {
        whole: Some(InputDigest::of(&items)),
        ..TurnInput::default()
    };
    if let Some(id) = last_quoted
        && let Ok(Some(chain)) = reader.chain(id).await
        && let Some(repeated) = chain
            .inputs
            .first()
            .and_then(|latest| latest.whole.as_ref())
        && let Some(start) = items.get(..repeated.count)
        && InputDigest::of(start) == *repeated
    {
        items.drain(..repeated.count);
        input.name_earlier(&chain.ids);
    }
    input.items = items;
    input
}
