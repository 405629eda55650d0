//! The routes under `/v1/responses/ID`: answered from the stored turn, or by the key that holds it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::history::TurnReader;
use super::holder::Holder;
use super::record::{RecordKey, owner_tag};
use super::{Conversations, not_found, storage};
use crate::clients::ClientId;
use crate::config::Config;
use crate::providers::{HttpLimits, HttpReply, Upstream, UpstreamRequest};
use crate::sharing::RecordChange;
use crate::wire::stored_reply::{SentResponse, list_input};
use crate::wire::{Fault, FaultKind, Format, ResponseId, query_parameter, unversioned};

const RESPONSE_ID: &str = "response_id";

pub struct ResponseRoute {
    action: Action,
    /// As it is written in the path.
    id: String,
    query: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Retrieve,
    Delete,
    ListInput,
    Cancel,
}

pub struct ResponseReply {
    pub body: Bytes,
    /// `None` for JSON.
    pub content_type: Option<HeaderValue>,
}

impl ResponseRoute {
    pub fn find(method: &Method, uri: &http::Uri) -> Option<Self> {
        let rest = unversioned(uri.path()).strip_prefix("/responses/")?;
        let (id, last) = rest.split_once('/').unwrap_or((rest, ""));
        let action = match (method, last) {
            (&Method::GET, "") => Action::Retrieve,
            (&Method::DELETE, "") => Action::Delete,
            (&Method::GET, "input_items") => Action::ListInput,
            (&Method::POST, "cancel") => Action::Cancel,
            _ => return None,
        };
        Some(Self {
            action,
            id: id.to_owned(),
            query: uri.query().map(String::from),
        })
    }

    /// The method, and the path under a provider's base URL.
    fn upstream(&self) -> (Method, String) {
        let (method, last) = match self.action {
            Action::Retrieve => (Method::GET, ""),
            Action::Delete => (Method::DELETE, ""),
            Action::ListInput => (Method::GET, "/input_items"),
            Action::Cancel => (Method::POST, "/cancel"),
        };
        // Any other parameter may be the client's key.
        let known = [
            "after",
            "limit",
            "order",
            "include",
            "stream",
            "starting_after",
        ];
        let pairs = form_urlencoded::parse(self.query.as_deref().unwrap_or_default().as_bytes());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(name, _)| known.contains(&name.trim_end_matches("[]"))))
            .finish();
        let mark = if query.is_empty() { "" } else { "?" };
        (method, format!("/responses/{}{last}{mark}{query}", self.id))
    }
}

impl Conversations {
    pub async fn answer(
        &self,
        route: &ResponseRoute,
        owner: &ClientId,
        config: &Config,
        upstream: &Upstream,
    ) -> Result<ResponseReply, Fault> {
        let id = percent_decode_str(&route.id).decode_utf8_lossy();
        if let Some(id) = ResponseId::parse(&id)
            && let Some(json) = self.answer_from_turn(route, id, owner, config).await?
        {
            return Ok(ResponseReply {
                body: json.into(),
                content_type: None,
            });
        }
        let keys = [RecordKey::holder(&id)];
        let (mut holders, failure) = self.holders.find(&keys, &self.storage).await;
        match holders.pop().flatten().filter(|it| it.owner == *owner) {
            Some(holder) => self.ask_holder(route, &holder, config, upstream).await,
            None => Err(failure.unwrap_or_else(|| not_found(RESPONSE_ID))),
        }
    }

    /// `None` if the client has no such turn.
    async fn answer_from_turn(
        &self,
        route: &ResponseRoute,
        id: ResponseId,
        owner: &ClientId,
        config: &Config,
    ) -> Result<Option<String>, Fault> {
        let mut reader = TurnReader::new(&self.storage, owner, config.server.max_body);
        let Some(response) = reader.responses(&[id]).await?.remove(&id) else {
            return Ok(None);
        };
        let query = route.query.as_deref();
        let wants_stream = query_parameter(query, "stream").is_some_and(|it| it == "true");
        match route.action {
            Action::Retrieve if !wants_stream => Ok(Some(response)),
            Action::Retrieve | Action::Cancel => {
                let message = "only a response that was made with `background: true` can be \
                    cancelled or streamed again";
                Err(Fault::new(FaultKind::Invalid, message))
            }
            Action::ListInput => {
                let Some(mut chain) = reader.chain(id).await? else {
                    return Ok(None);
                };
                let items = reader.items(&mut chain, false).await?;
                items.map(|items| list_input(&items, query)).transpose()
            }
            Action::Delete => {
                let keys = [RecordKey::input(id, owner), RecordKey::response(id, owner)];
                let deleted = self.storage.change(RecordChange {
                    owner: owner_tag(owner),
                    delete: keys.iter().map(RecordKey::locator).collect(),
                    ..RecordChange::default()
                });
                storage::outcome(deleted).await?;
                let reply = json!({"id": id.expose(), "object": "response", "deleted": true});
                Ok(Some(reply.to_string()))
            }
        }
    }

    /// These calls spend no tokens, so they aren't paced.
    async fn ask_holder(
        &self,
        route: &ResponseRoute,
        holder: &Arc<Holder>,
        config: &Config,
        upstream: &Upstream,
    ) -> Result<ResponseReply, Fault> {
        let (method, path) = route.upstream();
        let mut call = call_for(holder, &path, config).ok_or_else(|| not_found(RESPONSE_ID))?;
        if route.action == Action::Cancel {
            call.body = Bytes::from_static(b"{}");
        }
        let bounds = HttpLimits {
            bytes: config.server.max_body,
            time: call.provider.timeouts.reply,
        };
        let reply = upstream.call_with(method, &mut call, bounds).await;
        let HttpReply {
            status,
            headers,
            body,
        } = reply.map_err(|failure| failure.fault)?;
        if !(200..300).contains(&status) {
            return Err(refusal(&holder.provider, status));
        }
        // The items of a response that ran in the background are first seen here.
        if route.action == Action::Retrieve
            && let Some(SentResponse::Providers(ids)) = SentResponse::ending(&body, None)
        {
            let change = self.holder_records(ids.iter(), holder);
            drop(self.storage.change(change));
        }
        Ok(ResponseReply {
            body,
            content_type: headers.get(header::CONTENT_TYPE).cloned(),
        })
    }
}

fn call_for(holder: &Holder, path: &str, config: &Config) -> Option<UpstreamRequest> {
    let mut providers = config
        .provider(&holder.provider)
        .into_iter()
        .chain(&config.providers);
    providers.find_map(|provider| {
        let key = Arc::clone(holder.keys(provider).first()?);
        let mut endpoints = provider.endpoints.iter();
        let endpoint = endpoints.position(|it| it.format == Format::Responses)?;
        let target = provider.endpoints[endpoint].target(path);
        Some(UpstreamRequest::new(
            provider.clone(),
            endpoint,
            key,
            target,
        ))
    })
}

/// The provider's own words may quote the conversation, and errors are logged.
fn refusal(provider: &str, status: u16) -> Fault {
    let kind = match status {
        404 => return not_found(RESPONSE_ID),
        400 | 405 | 409 | 422 => FaultKind::Invalid,
        429 => FaultKind::RateLimited,
        _ => FaultKind::Upstream,
    };
    let message = format!("{provider}, which holds this response, answered {status}");
    Fault::new(kind, message)
}
