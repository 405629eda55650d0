//! The tables, in Markdown, printed row by row as the figures come.

use std::process::Command;

use crate::Result;
use crate::process::proc_field;
use crate::rows::{Row, Target};
use crate::sample::Sample;

/// What came of a row.
pub struct Outcome {
    pub row: &'static Row,
    /// Of nginx, or of keyweir at its usual work.
    pub floor: Sample,
    pub keyweir: Sample,
    /// `None` for one that failed at it.
    pub peers: Vec<(&'static str, Option<Sample>)>,
}

impl Outcome {
    /// One of a sample's figures, as a multiple of the floor's.
    pub fn ratio(&self, sample: &Sample, figure: usize) -> Option<f64> {
        Some(sample.figures.get(figure)?.value / self.floor.figures.get(figure)?.value)
    }
}

pub fn machine(runs: u32) -> Result<()> {
    let cpu = proc_field("cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let nginx = Command::new("nginx").arg("-v").output();
    let nginx = nginx
        .map_err(|error| format!("cannot run nginx: {error}"))?
        .stderr;
    println!(
        "{cpu}, {cores} cores; {}; best of {runs}",
        str::from_utf8(&nginx)?.trim()
    );
    Ok(())
}

pub fn heading(floor: &str, peers: &[&str]) {
    let mut titles = ["row", "work", "figure", floor, "keyweir"]
        .map(String::from)
        .to_vec();
    titles.extend([format!("× {floor}"), "target".into()]);
    titles.extend(peers.iter().map(|peer| format!("{peer}, × {floor}")));
    println!();
    line(&titles, ' ');
    line(&vec![String::new(); titles.len()], '-');
}

/// Prints a row's figures, and says whether keyweir met its targets.
pub fn row(outcome: &Outcome) -> bool {
    let Outcome {
        row,
        floor,
        keyweir,
        peers,
    } = outcome;
    let mut all_met = true;
    for (n, (base, figure)) in floor.figures.iter().zip(&keyweir.figures).enumerate() {
        let ratio = figure.value / base.value;
        let (met, verdict) = match row.targets.get(n) {
            _ if n == 0 && keyweir.fell_behind => (false, "FELL BEHIND".into()),
            _ if n == 0 && floor.fell_behind => {
                (row.is_only_reported(), "nginx fell behind".into())
            }
            Some(Target::Times(most)) => judge(ratio <= *most, format!("{most}×")),
            Some(Target::AtMost(most)) => judge(figure.value <= *most, format!("{most}")),
            Some(Target::Reported) | None => (true, String::new()),
        };
        all_met &= met;
        let first = |text: &str| if n == 0 { text.into() } else { String::new() };
        let mut cells = vec![first(row.name), first(row.work), figure.name.into()];
        cells.extend([base, figure].map(|figure| format!("{:.1}", figure.value)));
        cells.extend([format!("{ratio:.2}"), verdict]);
        let is_compared = n < row.targets.len();
        cells.extend(peers.iter().map(|(_, sample)| match is_compared {
            true => peer(outcome, sample.as_ref(), n),
            false => String::new(),
        }));
        line(&cells, ' ');
    }
    all_met
}

fn judge(met: bool, target: String) -> (bool, String) {
    (
        met,
        format!("{target}, {}", if met { "met" } else { "MISSED" }),
    )
}

fn peer(outcome: &Outcome, sample: Option<&Sample>, figure: usize) -> String {
    match sample.and_then(|sample| Some((outcome.ratio(sample, figure)?, sample.fell_behind))) {
        Some((ratio, false)) => format!("{ratio:.2}"),
        Some((ratio, true)) => format!("{ratio:.1}, fell behind"),
        None => "failed".into(),
    }
}

fn line(cells: &[String], filler: char) {
    for (n, cell) in cells.iter().enumerate() {
        let width: usize = *[16, 36, 18, 7, 7, 7, 13].get(n).unwrap_or(&16);
        let padding = filler
            .to_string()
            .repeat(width.saturating_sub(cell.chars().count()));
        print!("| {cell}{padding} ");
    }
    println!("|");
}
