//! The HTTP of `/v1/files` and `/v1/batches`: bodies in, and JSON or a file out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::stream;
use http::{Method, header};
use multer::{Constraints, Multipart, SizeLimit};
use pingora::protocols::http::ServerSession;

use super::respond::Responder;
use super::{Gateway, body};
use crate::batches::{ApiReply, ApiRequest, BatchRoute, Batches};
use crate::batches::{MAX_FILE_BYTES, Upload, UploadForm};
use crate::clients::Caller;
use crate::config::Config;
use crate::wire::{Fault, FaultKind};

/// What a form may have beside its file.
const FORM_BYTES: usize = 1 << 20;
const FILE_FIELD: &str = "file";

pub async fn answer(
    gateway: &Gateway,
    config: &Config,
    route: BatchRoute,
    caller: Caller,
    client: &mut Responder<'_>,
) -> Result<(), Fault> {
    let batches = &gateway.batches;
    let mut buffers = gateway.capacity.reserve_buffers(caller.name());
    let body = match route {
        BatchRoute::UploadFile => {
            let upload = receive_file(batches, &caller, client.session);
            let object = body::in_time(config, upload).await?;
            client.whole(object, None).await;
            return Ok(());
        }
        BatchRoute::CreateBatch => body::read(client.session, config, &mut buffers).await?,
        _ => Bytes::new(),
    };
    if body.len() > FORM_BYTES {
        let message = "the body is too large for a batch; its requests go in a file";
        return Err(Fault::new(FaultKind::TooLarge, message));
    }
    let labels = &client.record.labels;
    let request = ApiRequest {
        route,
        caller,
        query: client.head().uri.query().map(Into::into),
        body,
        purpose: labels.purpose.clone(),
        tags: labels.tags.clone(),
    };
    let reply = batches.answer(request).await?;
    // A client asks after its batch every few seconds, for hours.
    client.record.quiet = client.head().method == Method::GET;
    match reply {
        ApiReply::Json(json) => client.whole(json, None).await,
        ApiReply::Content(file, length) => client.file(file.into(), length).await,
    }
    Ok(())
}

/// Stores the file of a multipart form, and returns its object.
async fn receive_file(
    batches: &Arc<Batches>,
    caller: &Caller,
    session: &mut ServerSession,
) -> Result<Bytes, Fault> {
    let content_type = String::from_utf8_lossy(session.get_header_bytes(header::CONTENT_TYPE));
    let boundary = multer::parse_boundary(content_type).map_err(|_| {
        let message = "send the file as multipart/form-data, with the fields `purpose` and `file`";
        Fault::new(FaultKind::Invalid, message)
    })?;
    let stated = body::stated_length(session).map(|length| length as u64);
    let most = MAX_FILE_BYTES + FORM_BYTES as u64;
    if stated.is_some_and(|stated| stated > most) {
        return Err(Upload::too_large());
    }
    body::invite(session).await?;
    let held = AtomicUsize::new(0);
    let limits = SizeLimit::new().whole_stream(most);
    let pieces = stream::try_unfold(session, |session| next_piece(session, &held));
    let mut fields =
        Multipart::with_constraints(pieces, boundary, Constraints::new().size_limit(limits));
    let mut form = UploadForm::default();
    let mut received = None;
    while let Some(mut field) = fields.next_field().await.map_err(unreadable)? {
        let name = field.name().unwrap_or_default().to_owned();
        if name != FILE_FIELD {
            let value = field.bytes().await.map_err(unreadable)?;
            form.set(&name, &String::from_utf8_lossy(&value))?;
            continue;
        }
        if received.is_some() {
            return Err(Fault::field(FILE_FIELD, "must be given only once"));
        }
        form.filename = field.file_name().unwrap_or(FILE_FIELD).into();
        let mut upload = Upload::begin(batches, caller, stated).await?;
        while let Some(piece) = field.chunk().await.map_err(unreadable)? {
            held.store(0, Ordering::Relaxed);
            upload = upload.add(&piece).await?;
        }
        received = Some(upload);
    }
    drop(fields);
    let upload = received.ok_or_else(|| Fault::field(FILE_FIELD, "is missing"))?;
    upload.finish(form).await
}

/// The parser keeps all that it is given until it finds a field, so this bounds what it has `held`
/// since the file last grew.
async fn next_piece<'s>(
    session: &'s mut ServerSession,
    held: &AtomicUsize,
) -> Result<Option<(Bytes, &'s mut ServerSession)>, &'static str> {
    // The parser also reads for as long as there is anything to read.
    tokio::task::yield_now().await;
    let piece = session.read_request_body().await;
    let Some(piece) = piece.map_err(|_| "it stopped before its end")? else {
        return Ok(None);
    };
    if held.fetch_add(piece.len(), Ordering::Relaxed) > FORM_BYTES {
        return Err("too much of it lies outside the field `file`");
    }
    Ok(Some((piece, session)))
}

fn unreadable(error: multer::Error) -> Fault {
    let why = match error {
        multer::Error::StreamSizeExceeded { .. } => return Upload::too_large(),
        multer::Error::StreamReadFailed(why) => why.to_string(),
        _ => "it isn't whole multipart/form-data with the stated boundary".into(),
    };
    Fault::new(FaultKind::Invalid, format!("the form can't be read: {why}"))
}
