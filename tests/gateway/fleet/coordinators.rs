//! What every coordinator promises: the next process finds what the last one counted and learned.
//!
//! Each test runs across a restart, across an upgrade, and on another gateway of a fleet.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Coordinator {
    File,
    Upgrade,
    Fleet,
}

/// One gateway after another, with only a coordinator between them.
struct Succession<'a> {
    coordinator: Coordinator,
    valkey: Option<Valkey>,
    provider: &'a Provider,
    config: String,
}

impl Succession<'_> {
    fn start(&self) -> Gateway {
        let setup = match &self.valkey {
            Some(valkey) => member(valkey, &[self.provider]),
            None => Setup::new(&[self.provider]),
        };
        setup.with(&self.config).start()
    }

    fn next(&self, mut gateway: Gateway) -> Gateway {
        match self.coordinator {
            Coordinator::File => gateway.restart(Signal::SIGTERM),
            Coordinator::Upgrade => {
                // The file must not do the upgrade's work. Only spend stays: the file has the last
                // word on that, whichever process leads.
                let file = rusqlite::Connection::open(gateway.setup.path("data/keyweir.db"));
                let discard = "
                    CREATE TRIGGER IF NOT EXISTS discard_limits BEFORE INSERT ON limit_state
                        BEGIN SELECT RAISE(IGNORE); END;
                    CREATE TRIGGER IF NOT EXISTS discard_clients AFTER INSERT ON client_state
                        BEGIN UPDATE client_state SET state = json_remove(state, '$.windows'); END;
                    DELETE FROM limit_state;
                    UPDATE client_state SET state = json_remove(state, '$.windows');";
                let file = file.unwrap();
                file.execute_batch(discard).unwrap();
                let mut old = gateway.upgrade();
                assert!(old.wait().success());
                gateway
            }
            Coordinator::Fleet => {
                gateway.signal(Signal::SIGTERM);
                gateway.wait_for_exit();
                self.start()
            }
        }
    }
}

fn conform(
    provider: impl Fn() -> Provider + Sync,
    config: &str,
    test: impl Fn(&Succession) + Sync,
) {
    use Coordinator::*;
    each([File, Upgrade, Fleet], |coordinator| {
        let valkey = match coordinator {
            Fleet => match Valkey::running() {
                None => return,
                running => running,
            },
            File | Upgrade => None,
        };
        test(&Succession {
            coordinator,
            valkey,
            provider: &provider(),
            config: format!("timeouts.queue = '0s'\n{config}"),
        });
    });
}

fn ask(gateway: &Gateway) -> Reply {
    gateway.ask(Chat).key(KEY).send()
}

#[test]
fn counts_carry_on_at_every_level() {
    for level in [
        "providers.a.limits",
        "providers.a.key_limits",
        "providers.a.models.model-a.limits",
        "providers.a.models.model-a.key_limits",
        &format!("clients.ci.key = '{KEY}'\nclients.ci.limits"),
        &format!("clients.ci = {{ key = '{KEY}', team = 'lab' }}\nteams.lab.limits"),
    ] {
        for limit in ["rph", "rpd"] {
            conform(
                || Provider::healthy(Chat),
                &format!("{level}.{limit} = 2"),
                |succession| {
                    let gateway = succession.start();
                    ask(&gateway).assert_answered();
                    let gateway = succession.next(gateway);
                    ask(&gateway).assert_answered();
                    assert_contains(&ask(&gateway).error(429), &format!("({limit})"));
                },
            );
        }
    }
}

#[test]
fn a_spent_budget_stays_spent() {
    conform(
        || Provider::healthy(Chat),
        &budget(1),
        |succession| {
            let gateway = succession.start();
            ask(&gateway).assert_answered();
            assert_contains(&ask(&gateway).error(429), "has spent its budget");
            let gateway = succession.next(gateway);
            assert_contains(&ask(&gateway).error(429), "has spent its budget");
        },
    );
}

#[test]
fn a_teams_spent_budget_stays_spent() {
    let team = "teams.lab.budget = { usd = 1, per = 'total' }
        clients.ada = { key = 'ada', team = 'lab' }
        clients.bob = { key = 'bob', team = 'lab' }";
    let config = format!("{}\n{team}", budget(9));
    conform(
        || Provider::healthy(Chat),
        &config,
        |succession| {
            let gateway = succession.start();
            gateway.ask(Chat).key("ada").send().assert_answered();
            let refusal = succession.next(gateway).ask(Chat).key("bob").send();
            assert_contains(&refusal.error(429), "The team `lab` has spent");
        },
    );
}

#[test]
fn a_quota_from_headers_carries_on() {
    conform(
        || Provider::start(Chat, [leaving(0)]),
        "",
        |succession| {
            let gateway = succession.start();
            ask(&gateway).assert_answered();
            let gateway = succession.next(gateway);
            assert_contains(&ask(&gateway).error(429), "rate-limit headers");
        },
    );
}

#[test]
fn a_cooldown_and_its_clearing_carry_on() {
    let provider = || Provider::start(Chat, [Script::rate_limit("280"), Script::answer()]);
    conform(provider, "", |succession| {
        let gateway = succession.start();
        ask(&gateway).error(429);
        let gateway = succession.next(gateway);
        ask(&gateway).error(429);
        assert_eq!(succession.provider.count(), 1);
        let clearing = gateway.act("/api/clear", json!({"provider": "a", "key": "key-1"}));
        assert_eq!(clearing.send().status, 200);
        ask(&succession.next(gateway)).assert_answered();
    });
}

fn refusing_seeds() -> Provider {
    Provider::choosing(Chat, |request| match request.json().get("seed") {
        Some(_) => Script::error(400, "Unknown parameter: 'seed'."),
        None => Script::answer(),
    })
}

fn attempts_with_seed(gateway: &Gateway) -> usize {
    let reply = gateway.ask(Chat).field("seed", 1).send();
    reply.assert_answered().attempts() as usize
}

fn forget_rules(gateway: &Gateway) {
    assert_eq!(
        gateway.act("/api/forget-rules", json!({})).send().status,
        200
    );
}

#[test]
fn a_learned_rule_and_its_clearing_carry_on() {
    conform(refusing_seeds, "", |succession| {
        let gateway = succession.start();
        assert_eq!(attempts_with_seed(&gateway), 2);
        let gateway = succession.next(gateway);
        assert_eq!(attempts_with_seed(&gateway), 1);
        forget_rules(&gateway);
        assert_eq!(attempts_with_seed(&succession.next(gateway)), 2);
    });
}

#[test]
fn a_rule_is_learned_and_cleared_on_every_running_gateway() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = refusing_seeds();
    let site = Site::fleet(&valkey, &[&provider], "");
    assert_eq!(attempts_with_seed(&site.gateways[0]), 2);
    site.wait_for_status("/learned/0/model", "model-a");
    assert_eq!(attempts_with_seed(&site.gateways[1]), 1);
    forget_rules(&site.gateways[2]);
    site.wait_for_status("/learned", json!([]));
    assert_eq!(attempts_with_seed(&site.gateways[0]), 2);
}
