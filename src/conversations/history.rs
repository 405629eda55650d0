//! Reads stored turns for one request.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::record::{RecordKey, TurnInput};
use super::storage::Storage;
use crate::clients::ClientId;
use crate::wire::stored_reply::output_items;
use crate::wire::{Fault, FaultKind, ResponseId};

/// Records are larger than the request that they make: they are in base64, and repeat some items.
const RECORD_BYTES_PER_BODY_BYTE: usize = 3;

pub struct TurnReader<'a> {
    storage: &'a Storage,
    owner: &'a ClientId,
    max_body: usize,
    bytes_left: usize,
    /// The locators of the records that it has found.
    pub found: Vec<String>,
}

/// A turn and all before it, the latest first.
pub struct Chain {
    pub ids: Vec<ResponseId>,
    pub inputs: Vec<TurnInput>,
}

impl<'a> TurnReader<'a> {
    pub fn new(storage: &'a Storage, owner: &'a ClientId, max_body: usize) -> Self {
        Self {
            storage,
            owner,
            max_body,
            bytes_left: max_body.saturating_mul(RECORD_BYTES_PER_BODY_BYTE),
            found: Vec::new(),
        }
    }

    /// The JSON of each of these responses that is stored.
    pub async fn responses(
        &mut self,
        ids: &[ResponseId],
    ) -> Result<BTreeMap<ResponseId, String>, Fault> {
        let records = self.read::<String>(RecordKey::response, ids).await?;
        let found = ids.iter().zip(records);
        Ok(found.filter_map(|(id, json)| Some((*id, json?))).collect())
    }

    /// `None` if any turn is missing.
    pub async fn chain(&mut self, latest: ResponseId) -> Result<Option<Chain>, Fault> {
        let mut chain = Chain {
            ids: Vec::new(),
            inputs: Vec::new(),
        };
        let mut next = vec![latest];
        while !next.is_empty() {
            let records = self.read::<TurnInput>(RecordKey::input, &next).await?;
            let Some(inputs) = records.into_iter().collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            chain.ids.append(&mut next);
            next.extend(inputs.last().into_iter().flat_map(|it| &it.earlier));
            chain.inputs.extend(inputs);
        }
        Ok(Some(chain))
    }

    /// The items that the chain's latest turn was asked with, and `with_output` those that it gave.
    /// `None` if any turn is missing.
    pub async fn items(
        &mut self,
        chain: &mut Chain,
        with_output: bool,
    ) -> Result<Option<Vec<String>>, Fault> {
        let mut needs_output = vec![with_output];
        needs_output.extend(chain.inputs.iter().map(|input| input.follows_output));
        let needed = chain.ids.iter().zip(needs_output).filter(|it| it.1);
        let needed: Vec<_> = needed.map(|(id, _)| *id).collect();
        let responses = self.responses(&needed).await?;
        if responses.len() < needed.len() {
            return Ok(None);
        }
        let mut items = Vec::new();
        for (id, input) in chain.ids.iter().zip(&mut chain.inputs).rev() {
            items.append(&mut input.items);
            let output = responses
                .get(id)
                .into_iter()
                .flat_map(|it| output_items(it));
            items.extend(output.map(|(_, json)| json));
        }
        Ok(Some(items))
    }

    async fn read<T: DeserializeOwned>(
        &mut self,
        key: fn(ResponseId, &ClientId) -> RecordKey,
        ids: &[ResponseId],
    ) -> Result<Vec<Option<T>>, Fault> {
        let keys: Vec<_> = ids.iter().map(|id| key(*id, self.owner)).collect();
        let locators: Vec<_> = keys.iter().map(RecordKey::locator).collect();
        let records = self.storage.read(locators.clone(), self.bytes_left).await?;
        let bytes = records.iter().flatten().map(String::len).sum();
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.ok_or_else(|| too_long(self.max_body))?;
        let found = locators
            .into_iter()
            .zip(&records)
            .filter(|it| it.1.is_some());
        self.found.extend(found.map(|(locator, _)| locator));
        let pairs = keys.iter().zip(records);
        Ok(pairs.map(|(key, record)| key.decrypt(&record?)).collect())
    }
}

pub fn too_long(max_body: usize) -> Fault {
    let message = format!(
        "with its stored history, the request is over {max_body} bytes; \
        start a new conversation, or raise `server.max_body`"
    );
    Fault::new(FaultKind::TooLarge, message)
}
