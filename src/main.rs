use std::process::ExitCode;
use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The allocator returns freed memory only while it is in use, so an idle gateway would keep all
    // that its busiest moment took.
    _ = thread::Builder::new().name("memory".into()).spawn(|| {
        loop {
            thread::sleep(Duration::from_secs(2));
            mimalloc::collect(false);
        }
    });
    keyweir::run()
}
