//! Each gateway has a ledger of its own, and its totals name the others'.

use nix::sys::signal::Signal;

use super::Site;
use super::valkey::Valkey;
use crate::support::*;

#[test]
fn totals_name_the_ledgers_that_they_lack_even_after_those_gateways_have_left() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let mut site = Site::fleet(&valkey, &[&provider], "");
    let report = site.gateways[0].admin("/api/report?since=24h");
    wait_for("the others' names", || {
        let missing = report.send().json()["missing_ledgers"].as_array()?.len();
        (missing == 2).then_some(())
    });
    for gateway in &mut site.gateways {
        gateway.signal(Signal::SIGTERM);
        gateway.wait_for_exit();
    }

    let warning = |since| {
        let arguments = ["usage", "--config", "keyweir.toml", "--since", since];
        let output = site.gateways[0].setup.program(&arguments).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    let recent = warning("24h");
    for (index, gateway) in site.gateways.iter().enumerate() {
        let folder = gateway.setup.path("data").display().to_string();
        assert_eq!(recent.contains(&folder), index > 0, "{recent}");
    }
    assert_contains(&warning("2500-01"), "no other gateway for this period");
}
