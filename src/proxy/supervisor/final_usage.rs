//! Reads on after a client has hung up at the end of an answer.
//!
//! A stream's usage comes after its last word, and only the usage shows the hidden reasoning that
//! the provider bills.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::proxy::attempt::{AnswerStage, AttemptHandle};
use crate::proxy::subrequest::RunningSubrequest;

/// How long a model may be silent, in case it has written its last word.
const WAIT_FOR_STOP: Duration = Duration::from_millis(500);
/// How long the usage may take, once the model is known to have stopped.
const WAIT_FOR_USAGE: Duration = Duration::from_secs(3);
/// A model that writes more pieces than this wasn't at its end, and reading on would cost money.
const MOST_FURTHER_PIECES: u64 = 8;

/// Returns whether the attempt has ended by itself. Its output is thrown away.
pub async fn read(attempt: &AttemptHandle, subrequest: &mut RunningSubrequest) -> bool {
    let most_pieces = match attempt.answer_stage() {
        None => return false,
        Some(AnswerStage::Stopped) => 0,
        Some(AnswerStage::Writing { pieces }) => pieces + MOST_FURTHER_PIECES,
    };
    let began = Instant::now();
    let mut timer = pin!(sleep(WAIT_FOR_STOP));
    poll_fn(|cx| {
        if subrequest.poll(cx, || attempt.ready_bytes()).is_ready() {
            return Poll::Ready(true);
        }
        _ = attempt.take_output();
        match attempt.answer_stage() {
            Some(AnswerStage::Stopped) => timer.as_mut().reset(began + WAIT_FOR_USAGE),
            Some(AnswerStage::Writing { pieces }) if pieces <= most_pieces => {}
            _ => return Poll::Ready(false),
        }
        timer.as_mut().poll(cx).map(|()| false)
    })
    .await
}
