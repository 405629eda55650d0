//! Checks a client's request, and either answers it or hands it to a supervisor.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, header};
use pingora::protocols::http::ServerSession;

use super::capacity::BufferReservation;
use super::labels::{Labels, read_class};
use super::record::Record;
use super::request::{ClientRequest, Purpose, keep_to_one_embedding_model};
use super::respond::Responder;
use super::state::RequestState;
use super::storing::Storing;
use super::subrequest::Launcher;
use super::supervisor::Supervisor;
use super::{Gateway, batch_api, body, catalog};
use crate::batches::{BatchRoute, LineControl};
use crate::clients::{Caller, ClientPermit, Lock, check_direct, check_page, client_address};
use crate::config::{Config, Timeouts};
use crate::conversations::{Resolved, ResponseRoute};
use crate::routing::{self, Demand, Failover};
use crate::wire::{
    ClientEndpoint, Fault, FaultKind, Format, Incoming, Operation, ResponsesRequest, Writer,
};

/// Where the answer to a request comes from.
enum Dispatched {
    Own(Bytes),
    Provider(Box<RequestState>, Option<Box<Storing>>),
}

/// A request for a model, as read from its body and from the stored turns that it refers to.
struct ReadRequest {
    incoming: Incoming,
    purpose: Purpose,
    /// Only for a Responses request that has state.
    state: Option<Box<Resolved>>,
}

/// How a request has reached the gateway.
pub enum Arrival {
    /// `is_over_limit`: the connection is beyond `server.max_connections`.
    Connection { is_over_limit: bool },
    /// It is a line of a batch, whose owner is known.
    Line(Arc<LineControl>),
}

/// Answers a request whose head has been read, whatever happens, and writes its record.
pub async fn serve(
    gateway: &Arc<Gateway>,
    launcher: &Launcher,
    session: &mut ServerSession,
    arrival: Arrival,
) {
    let mut record = Record::begin(gateway);
    record.trace = gateway.traces.begin(session.req_header());
    let is_line = matches!(arrival, Arrival::Line(_));
    answer(gateway, launcher, session, &mut record, arrival).await;
    if is_line {
        // A line that found no room has cost nothing, and has no outcome until it is sent again.
        record.quiet = record.attempts() == 0 && matches!(record.status, 429 | 503);
    }
    record.write();
}

async fn answer(
    gateway: &Arc<Gateway>,
    launcher: &Launcher,
    session: &mut ServerSession,
    record: &mut Record,
    arrival: Arrival,
) {
    let (is_over_limit, line) = match arrival {
        Arrival::Connection { is_over_limit } => (is_over_limit, None),
        Arrival::Line(line) => (false, Some(line)),
    };
    if is_over_limit {
        session.set_keepalive(None);
    }
    let config = gateway.config.current();
    // One connection of HTTP/2 carries many requests.
    let is_full = is_over_limit
        || (session.is_http2()
            && gateway.in_flight() > gateway.capacity.most_connections(&config.server));
    let head = session.req_header();
    let found = ClientEndpoint::find(&head.uri, &head.headers);
    let format = found
        .as_ref()
        .map_or_else(|format| *format, |endpoint| endpoint.client);
    let mut client = Responder::new(session, format, record, config.timeouts.idle);
    let lock = if gateway.keys.is_open() {
        Lock::Open
    } else {
        Lock::Key
    };
    match check_page(
        &client.head().headers,
        &config.server,
        config.server.widest(),
        lock,
    ) {
        Ok(origin) => client.origin = origin,
        Err(fault) => return client.refuse(&fault).await,
    }
    if client.origin.is_some() && client.head().method == Method::OPTIONS {
        return client.preflight().await;
    }
    let answered = match (found, client.head().uri.path().trim_end_matches('/')) {
        (Ok(_), _) if is_full => Err(gateway.capacity.too_many_connections(&config.server)),
        // In two steps, so that an open stream keeps neither what the first needs nor the config.
        (Ok(endpoint), _) => {
            let Timeouts { hold, ping, .. } = config.timeouts;
            match Box::pin(prepare(
                gateway,
                config,
                endpoint,
                line.as_deref(),
                &mut client,
            ))
            .await
            {
                Ok(Dispatched::Own(body)) => return client.whole(body, None).await,
                Ok(Dispatched::Provider(mut state, storing)) => {
                    state.line = line;
                    let supervisor = Supervisor::new(
                        gateway,
                        launcher,
                        &mut client,
                        &state,
                        storing,
                        hold,
                        ping,
                    );
                    supervisor.run(state).await
                }
                Err(fault) => Err(fault),
            }
        }
        (_, "/healthz" | "") => client.health(None).await,
        (_, "/readyz") => client.health(gateway.unready()).await,
        (_, path) if let Some(route) = BatchRoute::find(&client.head().method, path) => {
            match is_full {
                true => Err(gateway.capacity.too_many_connections(&config.server)),
                false => Box::pin(answer_batch_api(gateway, &config, route, &mut client)).await,
            }
        }
        _ if let Some(route) = ResponseRoute::find(&client.head().method, &client.head().uri) => {
            match is_full {
                true => Err(gateway.capacity.too_many_connections(&config.server)),
                false => Box::pin(answer_response_api(gateway, &config, route, &mut client)).await,
            }
        }
        (_, path) => {
            let path = &path[..path.floor_char_boundary(128)];
            let message = format!("there is no route {path:?}; check the client's base URL");
            Err(Fault::new(FaultKind::NoSuchPath, message))
        }
    };
    if let Err(fault) = answered {
        client.refuse(&fault).await;
    }
}

async fn answer_batch_api(
    gateway: &Gateway,
    config: &Config,
    route: BatchRoute,
    client: &mut Responder<'_>,
) -> Result<(), Fault> {
    let caller = identify(gateway, config, client, false).await?;
    note_caller(&caller, client);
    batch_api::answer(gateway, config, route, caller, client).await
}

async fn answer_response_api(
    gateway: &Gateway,
    config: &Config,
    route: ResponseRoute,
    client: &mut Responder<'_>,
) -> Result<(), Fault> {
    let caller = identify(gateway, config, client, false).await?;
    note_caller(&caller, client);
    let conversations = &gateway.conversations;
    let reply = conversations
        .answer(&route, &caller.id(), config, &gateway.upstream)
        .await?;
    client.whole(reply.body, reply.content_type).await;
    Ok(())
}

async fn prepare(
    gateway: &Arc<Gateway>,
    config: Arc<Config>,
    ClientEndpoint {
        client: format,
        operation,
    }: ClientEndpoint,
    line: Option<&LineControl>,
    client: &mut Responder<'_>,
) -> Result<Dispatched, Fault> {
    let caller = match line {
        Some(line) => line.caller.clone(),
        None => identify(gateway, &config, client, format.takes_key_in_query()).await?,
    };
    note_caller(&caller, client);
    for provider in &config.providers {
        provider.wait_for_prices().await;
    }
    // Callers without keys share a name, and only their addresses tell them apart.
    let address = gateway
        .keys
        .is_open()
        .then(|| address(client.session, &config));
    let mut buffers = gateway
        .capacity
        .reserve_buffers((&client.record.client, address));
    let mut answer = Writer::default();
    match operation {
        Operation::Generate { model } => {
            let body = read_prompt(gateway, client, &config, &mut buffers).await?;
            let read = |body| Incoming::read(format, model.clone(), body);
            // The results of a batch are saved as they are, and so mustn't hold a turn's id.
            let may_store = line.is_none();
            let (incoming, state) =
                with_state(gateway, &config, &caller, may_store, body, read).await?;
            let request = ReadRequest {
                incoming,
                purpose: Purpose::Generate,
                state,
            };
            return route(gateway, &config, &caller, request, buffers, client);
        }
        Operation::Forward {
            model,
            formats,
            path,
        } => {
            let body = read_prompt(gateway, client, &config, &mut buffers).await?;
            let headers = &client.head().headers;
            let read = |body| Incoming::read_forwarded(format, model.clone(), path, headers, body);
            let (incoming, state) =
                with_state(gateway, &config, &caller, false, body, read).await?;
            let request = ReadRequest {
                incoming,
                purpose: Purpose::Forward { formats, path },
                state,
            };
            return route(gateway, &config, &caller, request, buffers, client);
        }
        // Agents ask this dozens of times a turn, so it spends no provider's limits.
        Operation::CountTokens { model } => {
            let body = read_body(client, &config, &mut buffers).await?;
            let read = |body| Incoming::read_any(format, model.clone(), body);
            let (incoming, _) = with_state(gateway, &config, &caller, false, body, read).await?;
            caller.check_model(&incoming.model)?;
            let plan = routing::resolve(&config, &incoming.model).ok();
            let target = plan.as_ref().and_then(|plan| plan.targets.first());
            let tokens = target.map(|target| target.settings.estimator.tokens(&incoming.prompt));
            format.write_count(tokens.unwrap_or(incoming.input_tokens), &mut answer);
        }
        Operation::DescribeModel { model } => {
            let model = match model {
                Some(model) => model,
                None => {
                    let body = read_body(client, &config, &mut buffers).await?;
                    Incoming::read_any(format, None, body)?.model
                }
            };
            catalog::describe(&config, &caller, &model, format, &mut answer)?;
        }
        Operation::ListModels => catalog::list(&config, &caller, format, &mut answer),
        Operation::DescribeCaller => {
            return Ok(Dispatched::Own(
                caller.describe(&gateway.keys, gateway.now())?,
            ));
        }
        Operation::Fixed(json) => _ = answer.raw(json),
    }
    Ok(Dispatched::Own(answer.take()))
}

async fn identify(
    gateway: &Gateway,
    config: &Config,
    client: &mut Responder<'_>,
    in_query: bool,
) -> Result<Caller, Fault> {
    if gateway.keys.is_open() && !config.server.allow_anonymous {
        check_direct(client.head(), &config.server)?;
    }
    let session = &*client.session;
    let head = session.req_header();
    let query = head.uri.query().filter(|_| in_query);
    let caller = gateway.keys.identify(&head.headers, query, gateway.now());
    if caller
        .as_ref()
        .is_err_and(|fault| fault.kind == FaultKind::Unauthenticated)
        && let Some(from) = address(session, config)
    {
        client.record.refused = Some(from);
        gateway.failures.slow(from).await;
    }
    caller
}

fn note_caller(caller: &Caller, client: &mut Responder<'_>) {
    client.record.client = Some(caller.name());
    client.record.labels = Labels::read(caller, &client.head().headers);
}

fn address(session: &ServerSession, config: &Config) -> Option<IpAddr> {
    let peer = session.client_addr()?.as_inet()?.ip();
    Some(client_address(
        peer,
        &session.req_header().headers,
        &config.server.trusted_proxies,
    ))
}

/// Reads the body of a request for a model, which may be one to capture.
async fn read_prompt(
    gateway: &Gateway,
    client: &mut Responder<'_>,
    config: &Arc<Config>,
    buffers: &mut BufferReservation,
) -> Result<Bytes, Fault> {
    let body = read_body(client, config, buffers).await?;
    client.record.capture = gateway.recorder.begin(config, client.head(), &body);
    Ok(body)
}

async fn read_body(
    client: &mut Responder<'_>,
    config: &Config,
    buffers: &mut BufferReservation,
) -> Result<Bytes, Fault> {
    let head = client.head();
    if head.method == Method::POST {
        return body::read(client.session, config, buffers).await;
    }
    Err(match head.headers.contains_key(header::UPGRADE) {
        true => Fault::new(
            FaultKind::UpgradeRefused,
            "WebSockets aren't served; use POST",
        ),
        false => Fault::new(FaultKind::MethodNotAllowed, "this route takes only POST"),
    })
}

/// Reads a body with `read`, and again with its history if it refers to stored turns.
async fn with_state(
    gateway: &Gateway,
    config: &Config,
    caller: &Caller,
    may_store: bool,
    body: Bytes,
    read: impl Fn(Bytes) -> Result<Incoming, Fault>,
) -> Result<(Incoming, Option<Box<Resolved>>), Fault> {
    let mut incoming = read(body)?;
    if !ResponsesRequest::of(&incoming).is_some_and(ResponsesRequest::has_state) {
        return Ok((incoming, None));
    }
    let conversations = &gateway.conversations;
    let resolving = conversations.resolve(&mut incoming, caller.id(), config, may_store, read);
    // Boxed, so that other requests keep no room for it.
    let resolved = Box::pin(resolving).await?;
    Ok((incoming, Some(Box::new(resolved))))
}

/// Finds the targets for a request, and readies the state for its attempts.
fn route(
    gateway: &Arc<Gateway>,
    config: &Arc<Config>,
    caller: &Caller,
    ReadRequest {
        mut incoming,
        purpose,
        state,
    }: ReadRequest,
    mut buffers: BufferReservation,
    client: &mut Responder<'_>,
) -> Result<Dispatched, Fault> {
    buffers.reserve_scanned(&incoming, &config.server)?;
    let format = incoming.client.format();
    if format == Format::Ollama {
        incoming.model = routing::untagged(config, &incoming.model).to_owned();
    }
    client.record.labels.name_user(incoming.user().as_deref());
    caller.check_model(&incoming.model)?;
    let mut plan = routing::resolve(config, &incoming.model)?;
    if purpose == Purpose::Generate
        && let Some(reply) = incoming.acknowledgement().filter(|_| !plan.prefers(format))
    {
        return Ok(Dispatched::Own(reply.into()));
    }
    client.record.route = Some(plan.route.clone());
    let demand = Demand {
        client: caller.name(),
        class: read_class(caller, &client.head().headers)?,
        has_rivals: gateway.keys.has_several_clients(),
        is_stream: incoming.stream,
        choices: incoming.choices,
        input_tokens: incoming.input_tokens,
        prompt: (purpose == Purpose::Generate).then_some(incoming.prompt),
        max_output: incoming.max_tokens,
        media: incoming.most_media(),
        body_bytes: incoming.size(),
        conversation: Some(incoming.conversation),
        prefer_key: incoming.issuing_key(&gateway.signature_cache),
    };
    let now = gateway.now();
    keep_to_one_embedding_model(&incoming, &mut plan);
    let Resolved { keys, turn } = state.map(|state| *state).unwrap_or_default();
    keys.narrow(&mut plan)?;
    plan.choose(&demand, gateway.admission.routes(), now)?;
    caller.keep_to_prices(&mut plan)?;
    let mut request = ClientRequest::new(
        incoming,
        buffers,
        purpose,
        &demand.client,
        plan.policy.resume,
        &client.head().headers,
    );
    let turn = turn.filter(|_| purpose == Purpose::Generate);
    request.response_id = turn.as_ref().and_then(|turn| turn.id());
    let storing =
        turn.map(|turn| Storing::new(turn, gateway.capacity.reserve_buffers(caller.name())));
    let mut client_permit = ClientPermit::new(&gateway.keys, caller, config, &plan, &demand)?;
    if let Some(permit) = &mut client_permit {
        client.record.open_call(permit);
    }
    let mut failover = Failover::new(gateway.admission.clone(), config, plan, demand, now);
    if !keys.is_empty() {
        failover.pin(|provider| keys.unfit_keys(provider));
    }
    let state = RequestState::new(request, client_permit, failover, now);
    Ok(Dispatched::Provider(state, storing))
}
