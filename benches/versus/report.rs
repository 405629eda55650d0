//! The table, in Markdown, printed row by row as the figures come.

use std::process::Command;

use crate::Result;
use crate::load::Sample;
use crate::process::proc_field;
use crate::rows::Row;

const COLUMNS: [(&str, usize); 7] = [
    ("row", 16),
    ("work", 35),
    ("figure", 18),
    ("nginx", 7),
    ("keyweir", 7),
    ("× nginx", 7),
    ("target", 11),
];

pub fn heading(runs: u32) -> Result<()> {
    let cpu = proc_field("cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let nginx = Command::new("nginx").arg("-v").output();
    let nginx = nginx.map_err(|error| format!("cannot run nginx: {error}"))?.stderr;
    println!("{cpu}, {cores} cores; {}; best of {runs}\n", str::from_utf8(&nginx)?.trim());
    line(COLUMNS.map(|(title, _)| title.into()));
    line(COLUMNS.map(|(_, width)| "-".repeat(width)));
    Ok(())
}

/// Prints a row's figures, and says whether keyweir met its target.
pub fn row(row: &Row, nginx: &Sample, keyweir: &Sample) -> bool {
    let mut met = true;
    for (n, (floor, figure)) in nginx.figures.iter().zip(&keyweir.figures).enumerate() {
        let ratio = figure.value / floor.value;
        let [mut name, mut work, mut target] = [const { String::new() }; 3];
        if n == 0 {
            (name, work) = (row.name.into(), row.work.into());
            (met, target) = verdict(row, ratio, nginx.fell_behind || keyweir.fell_behind);
        }
        let [floor, value] = [floor, figure].map(|figure| format!("{:.1}", figure.value));
        line([name, work, figure.name.into(), floor, value, format!("{ratio:.2}"), target]);
    }
    met
}

fn verdict(row: &Row, ratio: f64, fell_behind: bool) -> (bool, String) {
    match row.target {
        _ if fell_behind => (false, "FELL BEHIND".into()),
        Some(target) if ratio <= target => (true, format!("{target:.1}, met")),
        Some(target) => (false, format!("{target:.1}, MISSED")),
        None => (true, String::new()),
    }
}

fn line(cells: [String; COLUMNS.len()]) {
    for (cell, (_, width)) in cells.iter().zip(COLUMNS) {
        print!("| {cell:width$} ");
    }
    println!("|");
}
