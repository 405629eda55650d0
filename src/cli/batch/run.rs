//! `keyweir batch run`: uploads, watches and downloads.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::client::{BatchClient, CallError};
use super::job::Job;
use crate::console::say;
use crate::server::CommandResult;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the gateway may be away, as for a restart.
const LONGEST_ABSENCE: Duration = Duration::from_secs(600);
/// How often progress is printed where there is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(30);
const BAR: &str = "{bar:30} {pos}/{len} {wide_msg}";

pub async fn run(client: &BatchClient, mut job: Job, window: &str) -> CommandResult {
    let outcome = run_batch(client, &mut job, window).await;
    if outcome.is_ok() || !job.has_progress() {
        job.remove_checkpoint()?;
    }
    outcome
}

async fn run_batch(client: &BatchClient, job: &mut Job, window: &str) -> CommandResult {
    let batch = match find(client, job).await? {
        Some(batch) => batch,
        None => submit(client, job, window).await?,
    };
    if batch["in_progress_at"].is_null() {
        discard_upload(client, job).await?;
        return Err(format!("nothing was sent:\n{}", errors_of(&batch)).into());
    }
    let holder = batch["gateway"].as_str().map(|name| format!(" on {name}"));
    note(format_args!(
        "Batch {} runs{}. It goes on if you interrupt this command; run it again to resume.",
        text(&batch["id"]),
        holder.unwrap_or_default()
    ));
    let batch = watch(client, batch).await?;
    collect(client, job, &batch).await?;
    let [_, completed, failed] = counts(&batch);
    say(format_args!(
        "{completed} answered: {}",
        job.output.display()
    ));
    if failed == 0 {
        return Ok(());
    }
    let why = match text(&batch["status"]) {
        "completed" => String::new(),
        "failed" => format!("The batch was stopped: {}\n", errors_of(&batch)),
        status => format!("The batch ended as {status}.\n"),
    };
    let errors = job.errors.display();
    Err(format!("{why}{failed} failed: {errors}. Run this again to send only those.").into())
}

/// The batch that an earlier run began. It is found by its file, as that run may have ended before
/// it learned the batch's id.
async fn find(client: &BatchClient, job: &Job) -> CommandResult<Option<Value>> {
    let Some(file_id) = job.file_id() else {
        return Ok(None);
    };
    let mut after = String::new();
    loop {
        let page = client
            .get(&format!("/batches?limit=100&after={after}"))
            .await?;
        let mut batches = page["data"].as_array().into_iter().flatten();
        let found = batches.find(|batch| batch["input_file_id"] == file_id);
        if found.is_some() || page["has_more"] != true {
            return Ok(found.cloned());
        }
        after = text(&page["last_id"]).into();
    }
}

async fn submit(client: &BatchClient, job: &mut Job, window: &str) -> CommandResult<Value> {
    let is_new = job.file_id().is_none();
    if is_new {
        let file = client.upload(job.unanswered()?).await?;
        job.set_file_id(Some(text(&file["id"])))?;
    }
    // If no line can be read, any endpoint will do for the gateway to say what is wrong with them.
    let endpoint = job.endpoint()?.unwrap_or("/v1/chat/completions".into());
    let request = json!({
        "input_file_id": job.file_id(),
        "endpoint": endpoint,
        "completion_window": window,
    });
    match client.post("/batches", &request).await {
        // It may be running under another key or on another gateway, so it isn't sent again unasked.
        Err(error @ CallError::Refused { status: 404, .. }) if !is_new => {
            let advice = "Use the gateway and the key of the last run, or give another --output";
            Err(format!("{error}. {advice}").into())
        }
        Err(error @ CallError::Refused { status: ..500, .. }) => {
            discard_upload(client, job).await?;
            Err(error.into())
        }
        created => Ok(created?),
    }
}

async fn discard_upload(client: &BatchClient, job: &mut Job) -> CommandResult {
    if let Some(id) = job.file_id() {
        _ = client.delete(&format!("/files/{id}")).await;
    }
    job.set_file_id(None)
}

/// Shows the batch's progress, and returns it as it has ended.
async fn watch(client: &BatchClient, mut batch: Value) -> CommandResult<Value> {
    let path = format!("/batches/{}", text(&batch["id"]));
    let [total, ..] = counts(&batch);
    let bar = ProgressBar::new(total).with_style(ProgressStyle::with_template(BAR)?);
    let mut last_answer = Instant::now();
    let mut next_line = Instant::now() + LINE_INTERVAL;
    while matches!(text(&batch["status"]), "in_progress" | "cancelling") {
        let [_, completed, failed] = counts(&batch);
        let done = completed + failed;
        bar.set_position(done);
        bar.set_message(describe(&batch, jiff::Timestamp::now().as_second()));
        if bar.is_hidden() && Instant::now() >= next_line {
            next_line += LINE_INTERVAL;
            note(format_args!("{done}/{total} {}", bar.message()));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match client.get(&path).await {
            Ok(latest) => {
                batch = latest;
                last_answer = Instant::now();
            }
            Err(error) if error.may_pass() && last_answer.elapsed() < LONGEST_ABSENCE => {
                batch["waiting_for"] = "the gateway doesn't answer".into();
            }
            Err(error) => return Err(error.into()),
        }
    }
    bar.finish_and_clear();
    Ok(batch)
}

/// The time left is by the batch's pace since its start, as limits make it move in bursts.
fn describe(batch: &Value, now: i64) -> String {
    let [total, completed, failed] = counts(batch);
    let done = completed + failed;
    let elapsed = now - batch["in_progress_at"].as_i64().unwrap_or(now);
    let left = (elapsed.max(1).cast_unsigned() * total.saturating_sub(done)).checked_div(done);
    let parts = [
        left.map(|left| format!("about {} left", HumanDuration(Duration::from_secs(left)))),
        (failed > 0).then(|| format!("{failed} failed")),
        batch["waiting_for"]
            .as_str()
            .map(|why| format!("waiting: {why}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Saves the batch's results, and then frees their room on the gateway.
async fn collect(client: &BatchClient, job: &mut Job, batch: &Value) -> CommandResult {
    let mut output = job.continue_output()?;
    if let Some(id) = batch["output_file_id"].as_str() {
        client.download(id, &mut output).await?;
    }
    match batch["error_file_id"].as_str() {
        Some(id) => client.download(id, &mut File::create(&job.errors)?).await?,
        None => _ = fs::remove_file(&job.errors),
    }
    job.note_results(&output)?;
    for name in ["input_file_id", "output_file_id", "error_file_id"] {
        if let Some(id) = batch[name].as_str() {
            _ = client.delete(&format!("/files/{id}")).await;
        }
    }
    Ok(())
}

fn counts(batch: &Value) -> [u64; 3] {
    ["total", "completed", "failed"].map(|name| batch["request_counts"][name].as_u64().unwrap_or(0))
}

fn errors_of(batch: &Value) -> String {
    let errors = batch["errors"]["data"].as_array().into_iter().flatten();
    let messages: Vec<_> = errors.map(|error| text(&error["message"])).collect();
    messages.join("\n")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn note(line: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_pace_so_far() {
        let batch = |completed: u64, failed: u64| {
            let counts = json!({"total": 1000, "completed": completed, "failed": failed});
            json!({"in_progress_at": 0, "request_counts": counts})
        };
        assert_eq!(describe(&batch(0, 0), 60), "");
        assert_eq!(
            describe(&batch(98, 2), 60),
            "about 9 minutes left, 2 failed"
        );
    }
}
