//! The allocator: how much of its memory is in use, and giving the rest back.
//!
//! It keeps pages and counts for each thread, and settles them only when that thread calls it. So a
//! thread that lives long must call [`tidy`], or it keeps all that its busiest moment took.

use std::time::Duration;

use serde::Deserialize;

/// How often a thread that has nothing else to do wakes for this.
pub const TIDY_INTERVAL: Duration = Duration::from_secs(2);

/// Returns this thread's freed memory. In a lull, the pages that it keeps in reserve go too.
pub fn tidy(is_lull: bool) {
    mimalloc::collect(is_lull);
}

/// Tidies the thread that polls it, for good.
pub async fn keep_tidy(is_lull: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(TIDY_INTERVAL).await;
        tidy(is_lull());
    }
}

/// The bytes that are allocated and not freed, as of each thread's last [`tidy`].
pub fn in_use() -> Option<u64> {
    #[derive(Deserialize)]
    struct Statistics {
        allocated: Count,
    }
    #[derive(Deserialize)]
    struct Count {
        current: i64,
    }

    tidy(false);
    let Statistics { allocated } = serde_json::from_str(mimalloc::stats_json()?.as_str()).ok()?;
    // One thread may have reported freeing what another has yet to report allocating.
    Some(allocated.current.try_into().unwrap_or(0))
}
