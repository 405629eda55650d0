//! Uploads, lists, owners, quotas and expiry.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::*;
use crate::fleet::valkey::Valkey;
use crate::stored::machine::{DAY, Machine};

fn ids(list: &Reply) -> Vec<String> {
    let data = list.json()["data"].as_array().unwrap().clone();
    data.iter()
        .map(|it| it["id"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_file_comes_back_as_it_was_sent_until_it_is_deleted() {
    let gateway = Setup::new(&[&Provider::healthy(Chat)]).start();
    let client = Client::of(&gateway);
    assert!(ids(&client.get("/v1/files")).is_empty());
    assert!(!gateway.setup.path("data/batches").exists());

    let contents = ["é\r\n--b0und\n".repeat(200_000), String::new(), "x".into()];
    let [large, empty, small] = contents.each_ref().map(|content| {
        let id = client.upload(content);
        assert!(client.get(&format!("/v1/files/{id}/content")).body == *content);
        let file = client.get(&format!("/files/{id}")).json();
        assert_eq!(
            (&file["object"], &file["bytes"]),
            (&json!("file"), &json!(content.len()))
        );
        id
    });
    for path in stored(&gateway) {
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
    }
    let page = client.get("/v1/files?limit=2");
    assert_eq!(ids(&page), [&*small, &empty]);
    assert_eq!(page.json()["has_more"], true);
    assert_eq!(client.delete(&empty).json()["deleted"], true);
    assert_eq!(
        ids(&client.get(&format!("/v1/files?after={empty}"))),
        [&*large]
    );
    assert_eq!(
        ids(&client.get("/v1/files?order=asc&purpose=batch")),
        [large, small]
    );
    assert!(ids(&client.get("/v1/files?purpose=batch_output")).is_empty());
    client.get(&format!("/v1/files/{empty}/content")).error(404);
    client.delete(&empty).error(404);
}

#[test]
fn a_bad_request_is_told_why_and_leaves_nothing_behind() {
    let gateway = Setup::new(&[&Provider::healthy(Chat)]).start();
    let client = Client::of(&gateway);
    let upload = client.form(&[("purpose", "batch"), ("file", &numbered(5))]);
    let cut = upload.clone().body(&upload.bytes()[..300]);
    let refusals = [
        (
            client.form(&[("file", "x"), ("purpose", "fine-tune")]),
            "`purpose` must be `batch`",
        ),
        (client.form(&[("file", "x")]), "`purpose` must be `batch`"),
        (client.form(&[("purpose", "batch")]), "`file` is missing"),
        (client.form(&[("file", "x"), ("file", "y")]), "only once"),
        (client.call().at("/v1/files"), "multipart/form-data"),
        (cut, "isn't whole"),
        (
            upload.clone().body("x".repeat(3 << 20)),
            "outside the field `file`",
        ),
        (
            client.call().get("/v1/batches?limit=101"),
            "`limit` must be from 1 to 100",
        ),
        (client.call().at("/v1/batches").body("[]"), "JSON object"),
    ];
    for (call, words) in refusals {
        assert_contains(&call.send().error(400), words);
    }
    let length = format!("content-length: {}", upload.bytes().len());
    let mut huge = upload.connect();
    huge.write(
        upload
            .head()
            .replace(&length, "content-length: 300000000")
            .as_bytes(),
    );
    assert_contains(&huge.finish().error(413), "over 200 MB");
    wait_for("the parts to go", || {
        stored(&gateway).is_empty().then_some(())
    });

    let file = client.upload(&numbered(1));
    assert_contains(
        &client.create(&file, "/v1/messages", "24h").error(400),
        "`endpoint`",
    );
    assert_contains(
        &client.create(&file, CHAT, "90d").error(400),
        "`completion_window`",
    );
    client.create("../../keyweir.db", CHAT, "24h").error(404);
}

#[test]
fn only_its_owner_finds_a_file_or_a_batch_and_not_the_next_holder_of_the_name() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]);
    let [own, other] = ["ann", "bob"].map(|name| create_key(&setup, name));
    let gateway = &setup.start();
    let owner = Client { gateway, key: &own };
    let id = owner.submit(&numbered(1));
    let batch = owner.wait_for_end(&id, "completed");
    Client::of(gateway).get("/v1/batches").error(401);
    Client::of(gateway).try_upload("x").error(401);

    gateway.setup.command(&["keys", "revoke", "ann"]).unwrap();
    let heir = create_key(&gateway.setup, "ann");
    for key in [&other, &heir] {
        let client = Client { gateway, key };
        wait_for("the key", || {
            (client.get("/v1/files").status == 200).then_some(())
        });
        for name in ["input_file_id", "output_file_id"] {
            let file = batch[name].as_str().unwrap();
            client.get(&format!("/v1/files/{file}/content")).error(404);
            client.delete(file).error(404);
            client.create(file, CHAT, "24h").error(404);
        }
        client.get(&format!("/v1/batches/{id}")).error(404);
        client.cancel(&id).error(404);
        assert!(ids(&client.get("/v1/files")).is_empty());
        assert!(ids(&client.get("/v1/batches")).is_empty());
    }
}

#[test]
fn quotas_bound_each_client_and_all_together() {
    let quotas = "batches = { max_disk = '150KB', max_disk_per_client = '100KB' }";
    let setup = Setup::new(&[&Provider::healthy(Chat)]).with(quotas);
    let keys = ["ann", "bob"].map(|name| create_key(&setup, name));
    let gateway = &setup.start();
    let [ann, bob] = keys.each_ref().map(|key| Client { gateway, key });
    let content = "x".repeat(60_000);
    let first = ann.upload(&content);
    assert_contains(
        &ann.try_upload(&content).error(413),
        "`batches.max_disk_per_client`",
    );
    bob.upload(&content);
    assert_contains(
        &bob.try_upload(&content[..35_000]).error(413),
        "`batches.max_disk`",
    );
    ann.delete(&first);
    bob.upload(&content[..35_000]);
}

#[test]
fn files_and_ended_batches_expire() {
    let provider = Provider::healthy(Chat);
    let (mut machine, setup) = Machine::under(Setup::new(&[&provider]));
    let gateway = setup.start();
    let client = Client::of(&gateway);
    let fields = [
        ("purpose", "batch"),
        ("expires_after[seconds]", "3600"),
        ("file", "x"),
    ];
    let brief = id_of(&client.form(&fields).send());
    client.wait_for_end(&client.submit(&numbered(1)), "completed");

    machine.sleep(DAY);
    let path = format!("/v1/files/{brief}/content");
    wait_for("the expiry", || {
        (client.get(&path).status == 404).then_some(())
    });
    assert_eq!(ids(&client.get("/v1/files")).len(), 2);
    machine.sleep(30 * DAY);
    let gateway = gateway.restart(Signal::SIGTERM);
    wait_for("the sweep", || stored(&gateway).is_empty().then_some(()));
}

#[test]
fn a_gateway_of_a_fleet_names_the_one_that_holds_a_batch() {
    let provider = Provider::healthy(Chat);
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let fleet = format!(
        "fleet = {{ redis_url = '{}', timeout = '5s' }}",
        valkey.url()
    );
    let gateways = [(); 2].map(|()| Setup::new(&[&provider]).with(&fleet).start());
    let [holder, other] = gateways.each_ref().map(Client::of);
    let id = holder.submit(&numbered(2));
    let batch = holder.wait_for_end(&id, "completed");
    let name = batch["gateway"].as_str().unwrap();
    assert!(name.ends_with(&format!("-{}", gateways[0].address.port())));
    let message = other.get(&format!("/v1/batches/{id}")).error(404);
    assert_contains(&message, &format!("is held by the gateway `{name}`"));
}
