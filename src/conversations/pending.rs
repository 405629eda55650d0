//! Stores what a reply adds: the turn itself, or who holds the ids that the provider has made.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Conversations;
use super::holder::Holder;
use super::record::{RecordKey, TurnInput, owner_tag};
use crate::clients::ClientId;
use crate::config::{Key, Provider};
use crate::sharing::RecordChange;
use crate::wire::ResponseId;
use crate::wire::stored_reply::{SentResponse, with_previous};

/// How long the end of a reply waits for its records, so that the next turn finds them anywhere.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// A request with `store` on, until its reply has ended.
pub struct PendingTurn {
    pub(super) owner: ClientId,
    /// `None` if only a provider can store the turn.
    pub(super) id: Option<ResponseId>,
    pub(super) input: TurnInput,
    /// The request's `previous_response_id`.
    pub(super) previous: Option<String>,
    /// The locators of the records that the turn depends on.
    pub(super) depends_on: Vec<String>,
    /// The ids that the reply may repeat, but that need no new record: those of the request, and
    /// those that have one.
    pub(super) known_ids: HashSet<String>,
}

impl PendingTurn {
    pub fn id(&self) -> Option<ResponseId> {
        self.id
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.input.items.iter().map(String::len).sum()
    }
}

impl Conversations {
    /// Takes the first events of a stream, which may outlast its client at the provider. Returns
    /// whether they hold the response.
    pub fn note_opening(
        &self,
        turn: &mut PendingTurn,
        events: &[u8],
        provider: &Provider,
        key: &Key,
    ) -> bool {
        let response = SentResponse::opening(events, turn.id);
        if let Some(SentResponse::Providers(ids)) = &response {
            turn.input = TurnInput::default();
            let change = self.remember(turn, ids, provider, key);
            if !self.config.current().conversations.is_off() {
                drop(self.storage.change(change));
            }
        }
        response.is_some()
    }

    /// Takes a whole reply, or a stream's last events, before the client gets them. A failure to
    /// store them fails only the requests that later refer to them.
    pub async fn note_ending(
        &self,
        mut turn: PendingTurn,
        reply: &[u8],
        provider: &Provider,
        key: &Key,
    ) {
        let config = self.config.current();
        let (change, must_wait) = match (SentResponse::ending(reply, turn.id), turn.id) {
            (Some(SentResponse::Ours(response)), Some(id)) => (records(turn, id, response), true),
            (Some(SentResponse::Providers(ids)), _) => {
                // This process finds them in its cache.
                let is_shared = config.fleet.is_some() || *self.has_retired.borrow();
                (self.remember(&mut turn, &ids, provider, key), is_shared)
            }
            _ => return,
        };
        if config.conversations.is_off() {
            return;
        }
        let stored = self.storage.change(change);
        if must_wait {
            _ = timeout(LONGEST_DELAY, stored).await;
        }
    }

    fn remember(
        &self,
        turn: &mut PendingTurn,
        ids: &[String],
        provider: &Provider,
        key: &Key,
    ) -> RecordChange {
        let holder = Arc::new(Holder::new(turn.owner.clone(), provider, key));
        let new = ids.iter().filter(|id| turn.known_ids.insert((*id).clone()));
        let mut change = self.holder_records(new, &holder);
        change.renew = take(&mut turn.depends_on);
        change
    }

    /// Puts the ids in the cache, and gives the change that stores them.
    pub(super) fn holder_records<'i>(
        &self,
        ids: impl Iterator<Item = &'i String>,
        holder: &Arc<Holder>,
    ) -> RecordChange {
        let put: Vec<_> = ids
            .filter_map(|id| RecordKey::holder(id).encrypt(holder))
            .collect();
        for (locator, _) in &put {
            self.holders.insert(locator.clone(), holder.clone());
        }
        RecordChange {
            owner: owner_tag(&holder.owner),
            put,
            ..RecordChange::default()
        }
    }
}

fn records(turn: PendingTurn, id: ResponseId, mut response: String) -> RecordChange {
    if let Some(previous) = &turn.previous {
        response = with_previous(&response, previous);
    }
    let input = RecordKey::input(id, &turn.owner).encrypt(&turn.input);
    let response = RecordKey::response(id, &turn.owner).encrypt(&response);
    RecordChange {
        owner: owner_tag(&turn.owner),
        put: input.into_iter().chain(response).collect(),
        renew: turn.depends_on,
        delete: Vec::new(),
    }
}
