//! The dashboard's files, built into the binary.

use super::message::AdminReply;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "batches.js",
    "chart.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "keys.js",
    "main.js",
    "overview.js",
    "page.css",
    "parts.css",
    "parts.js",
    "period.js",
    "providers.js",
    "request.js",
    "requests.js",
    "tables.css",
    "teams.js",
    "terms.js",
    "totals.js",
    "usage.js",
];

pub fn get(path: &str) -> Option<AdminReply> {
    if path == "/" {
        return Some(AdminReply::new(
            "text/html; charset=utf-8",
            include_str!("dashboard/index.html"),
        ));
    }
    let wanted = path.strip_prefix("/assets/")?;
    let &(name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some(AdminReply::new(content_type, content))
}
