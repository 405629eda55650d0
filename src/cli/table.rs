//! Tables for the terminal.

/// Aligns the columns: the first `texts` of them to the left, and the rest to the right.
pub fn align(rows: &[impl AsRef<[String]>], texts: usize) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.as_ref().iter().map(|cell| printable(cell)).collect())
        .collect();
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let mut line = String::new();
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            if column < texts {
                line += &format!("{cell:<width$}  ");
            } else {
                line += &format!("{cell:>width$}  ");
            }
        }
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Callers choose some of the text, and a terminal would obey the control characters in it.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A cost, where `None` is that of a model without a price.
pub fn dollars(cost: Option<f64>) -> String {
    match cost {
        None => "unpriced".into(),
        // Rounded, it would read as free.
        Some(cost) if cost > 0.0 && cost < 0.00005 => "<$0.0001".into(),
        Some(cost) => format!("${cost:.4}"),
    }
}
