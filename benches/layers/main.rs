//! What the layers without I/O cost: the scanner, each codec, and admission.
//!
//! Run with `cargo bench --features internals --bench layers`.

mod admission;
mod wire;

use std::time::Duration;

use criterion::Criterion;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .measurement_time(Duration::from_secs(1))
        .warm_up_time(Duration::from_millis(300))
        .nresamples(2000)
        .configure_from_args();
    wire::measure(&mut criterion)?;
    admission::measure(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
