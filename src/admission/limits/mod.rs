//! Counting calls against limits, whether configured or learned.

mod allowance;
mod cost;
mod forecast;
mod learned;
mod meter;
mod odometer;
mod slide;
mod stretch;
mod window;

use std::time::Duration;

pub use cost::{Cost, Need};
pub use forecast::Forecast;
pub use learned::Learned;
pub use meter::{Held, Meter, Rate, gap};
pub use odometer::{Odometer, Reading};
pub use stretch::Basis;
pub use window::{Window, next_day};

/// By how much the times that two calls take to reach a provider may differ.
pub const TRANSIT: Duration = Duration::from_millis(250);

pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The longest month, for one that rolls.
pub const MONTH: Duration = Duration::from_secs(31 * 24 * 60 * 60);
