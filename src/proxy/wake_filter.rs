//! Lets a task that waits for several things poll only those that have woken it.

use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;

/// Stands between a task and some of its futures, which are polled with [`Self::context`].
pub struct WakeFilter {
    wakes: Arc<Wakes>,
    waker: Waker,
}

#[derive(Default)]
struct Wakes(Mutex<WakeState>);

#[derive(Default)]
struct WakeState {
    /// The futures have done all that they could, and their next wake must reach the task.
    is_resting: bool,
    woken: bool,
    task: Option<Waker>,
}

impl WakeFilter {
    pub fn new() -> Self {
        let wakes = Arc::<Wakes>::default();
        Self {
            waker: wakes.clone().into(),
            wakes,
        }
    }

    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Whether the futures need to be polled. Once they do, that holds until [`Self::try_rest`].
    pub fn is_due(&self, task: &Context<'_>) -> bool {
        let mut state = self.wakes.0.lock();
        state.is_resting &= !take(&mut state.woken);
        let is_known = |known: &Waker| known.will_wake(task.waker());
        if !state.task.as_ref().is_some_and(is_known) {
            state.task = Some(task.waker().clone());
        }
        !state.is_resting
    }

    /// Call this when the futures are pending. `false` means that they were woken while they were
    /// polled. That wake didn't reach the task, so they must be polled again.
    pub fn try_rest(&self) -> bool {
        let mut state = self.wakes.0.lock();
        state.is_resting = !take(&mut state.woken);
        state.is_resting
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.0.lock();
        state.woken = true;
        if let (true, Some(task)) = (state.is_resting, &state.task) {
            task.wake_by_ref();
        }
    }
}
