//! Words that help whoever has asked for a name that doesn't exist.

/// How alike a name must be to be suggested, from 0 to 1.
const ALIKE: f64 = 0.7;
const MOST_SUGGESTED: usize = 3;
/// Comparing longer names would take long, and nobody types them.
const LONGEST_COMPARED: usize = 100;

/// Suggests the `names` that are nearest to `asked`, if any is near.
pub fn did_you_mean(asked: &str, names: impl Iterator<Item = String>) -> Option<String> {
    let names = names.filter(|name| name.len().max(asked.len()) <= LONGEST_COMPARED);
    let scored = names.map(|name| (likeness(asked, &name), name));
    let mut near: Vec<_> = scored.filter(|(score, _)| *score >= ALIKE).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let nearest = near.iter().take(MOST_SUGGESTED);
    let nearest: Vec<_> = nearest.map(|(_, name)| format!("`{name}`")).collect();
    (!nearest.is_empty()).then(|| format!("Did you mean {}?", nearest.join(" or ")))
}

/// Only the last parts count, as a shared provider would make any two of its models look alike.
/// What comes before them breaks a tie.
fn likeness(asked: &str, name: &str) -> f64 {
    let [asked, name] = [asked, name].map(str::to_lowercase);
    let [asked_end, name_end] = [&asked, &name].map(|it| it.rsplit('/').next().unwrap_or_default());
    let of_ends = strsim::normalized_damerau_levenshtein(asked_end, name_end);
    let is_shortened = asked_end.len() >= 4 && name_end.starts_with(asked_end);
    let of_ends = if is_shortened {
        of_ends.max(ALIKE)
    } else {
        of_ends
    };
    if of_ends < ALIKE {
        return 0.0;
    }
    of_ends + strsim::normalized_levenshtein(&asked, &name) / 100.0
}

/// At `most` so many names, and how many more there are.
pub fn list(names: impl ExactSizeIterator<Item = impl std::fmt::Display>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    let shown = names
        .take(most)
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(", ");
    if more > 0 {
        format!("{shown} and {more} more")
    } else {
        shown
    }
}
