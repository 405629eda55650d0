//! What is divided among callers or spent on providers holds across a fleet.

use super::valkey::Valkey;
use super::{KEY, Site};
use crate::support::*;

#[test]
fn a_job_on_every_gateway_leaves_room_for_a_person() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let config = format!(
        "clients = {{ ci.key = '{KEY}', person.key = 'made-up-person-key' }}
        providers.a.limits.rpm = 100
        timeouts.queue = '1s'"
    );
    let site = Site::fleet(&valkey, &[&provider], &config);
    site.serve(96);
    site.wait_for_status("/providers/0/limits/0/remaining", 4);
    site.serve(1);
    site.wait_for_status("/providers/0/limits/0/remaining", 3);
    assert_eq!(site.burst(6, "keeps the rest for other callers"), 0);
    for gateway in &site.gateways {
        gateway
            .ask(Chat)
            .key("made-up-person-key")
            .send()
            .assert_answered();
    }
}

#[test]
fn a_providers_budget_is_one_for_all_gateways() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let config = "[providers.a]
        budget.usd = 0.09
        models.model-a.price = { input = 1000, output = 2000 }";
    let site = Site::fleet(&valkey, &[&provider], config);
    assert_eq!(site.burst(12, "`budget`"), 4);
}
