//! The ids of files and batches. They sort by age and, in a fleet, name the gateway that has them.

use crate::limits::Time;

pub const FILE: &str = "file-";
pub const BATCH: &str = "batch_";
/// The hexadecimal digits after the prefix: 14 for the time, and the rest at random.
const DIGITS: usize = 26;
/// In bytes.
const LONGEST_HOST: usize = 24;
const LONGEST: usize = 64;

pub fn new(prefix: &str, now: Time, gateway_name: Option<&str>) -> String {
    let micros = now.unix().as_micros();
    let id = format!("{prefix}{micros:014x}{:012x}", fastrand::u64(..1 << 48));
    match gateway_name {
        Some(name) => format!("{id}-{name}"),
        None => id,
    }
}

/// Whether `text` is safe as the name of a file.
pub fn is_valid(text: &str, prefix: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    let rest = text.strip_prefix(prefix).unwrap_or_default();
    text.len() <= LONGEST && rest.len() >= DIGITS && rest.bytes().all(is_plain)
}

/// The gateway of a fleet that made `id`.
pub fn holder<'i>(id: &'i str, prefix: &str) -> Option<&'i str> {
    let rest = id.get(prefix.len() + DIGITS..)?;
    rest.strip_prefix('-').filter(|_| is_valid(id, prefix))
}

/// The machine's name and the port, as `host-8787`.
pub fn gateway_name(port: u16) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")
        .or_else(|_| std::env::var("HOSTNAME"))
        .unwrap_or_else(|_| "gateway".into());
    let host = host.trim().split('.').next().unwrap_or_default();
    let host = host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    // The names of one deployment's machines differ at their ends.
    let end = &host[host.len().saturating_sub(LONGEST_HOST)..];
    format!("{end}-{port}")
}
