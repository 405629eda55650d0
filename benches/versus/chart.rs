//! The headline rows as an SVG chart: a dot for each program, on a logarithmic scale.

use crate::report::Outcome;

const COLOURS: [&str; 7] = [
    "#0b6bcb", "#1d8a4b", "#c2570c", "#7a3fb5", "#52606d", "#b3125e", "#8a7400",
];
/// Where nginx stands, and the width of each factor of ten.
const ORIGIN: f64 = 290.0;
const DECADE: f64 = 130.0;
const DECADES: i32 = 4;
const TOP: usize = 100;
const ROW: usize = 38;

pub fn draw(outcomes: &[Outcome]) -> String {
    let bottom = TOP + ROW * outcomes.len();
    let mut svg = String::new();
    svg += &text(
        16.0,
        24,
        "start",
        "#111",
        "Cost as a multiple of nginx's (less is better)",
    );
    let peers = outcomes
        .iter()
        .take(1)
        .flat_map(|outcome| &outcome.peers)
        .map(|(name, _)| *name);
    for ((n, name), colour) in (0..).zip(["keyweir"].into_iter().chain(peers)).zip(COLOURS) {
        let x = 22.0 + 104.0 * f64::from(n);
        svg += &(dot(x, 44, colour, false) + &text(x + 10.0, 48, "start", colour, name));
    }
    for ratio in (0..=DECADES).map(|power| 10_f64.powi(power)) {
        let x = place(ratio);
        svg += &format!(
            "<path d='M{x:.0} {}V{}' stroke='#d5dae0'/>\n",
            TOP - 30,
            bottom - 22
        );
        svg += &text(x, bottom - 6, "middle", "#52606d", &format!("{ratio}×"));
    }
    for (outcome, y) in outcomes.iter().zip((TOP..).step_by(ROW)) {
        svg += &text(ORIGIN - 48.0, y + 4, "end", "#111", outcome.row.work);
        let peers = outcome.peers.iter().map(|(_, sample)| sample.as_ref());
        for (sample, colour) in [Some(&outcome.keyweir)]
            .into_iter()
            .chain(peers)
            .zip(COLOURS)
        {
            let Some((sample, ratio)) = sample.and_then(|it| Some((it, outcome.ratio(it, 0)?)))
            else {
                continue;
            };
            svg += &dot(place(ratio), y, colour, sample.fell_behind);
            if colour == COLOURS[0] {
                svg += &text(
                    place(ratio),
                    y - 9,
                    "middle",
                    colour,
                    &format!("{ratio:.1}"),
                );
            }
        }
    }
    let note = "CPU, but memory for open streams and time for one connection. A hollow dot fell behind; a missing one failed.";
    svg += &text(16.0, bottom + 18, "start", "#52606d", note);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 850 {}' font-family='sans-serif' \
        font-size='13'>\n<rect width='100%' height='100%' fill='#fff'/>\n{svg}</svg>\n",
        bottom + 32
    )
}

fn place(ratio: f64) -> f64 {
    ORIGIN + DECADE * ratio.log10()
}

fn dot(x: f64, y: usize, colour: &str, hollow: bool) -> String {
    let fill = if hollow { "none" } else { colour };
    format!("<circle cx='{x:.0}' cy='{y}' r='5' stroke='{colour}' fill='{fill}'/>\n")
}

fn text(x: f64, y: usize, anchor: &str, colour: &str, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y}' text-anchor='{anchor}' fill='{colour}'>{words}</text>\n")
}
