use super::*;

#[test]
fn nothing_configured_says_how_to_begin() {
    let folder = Folder::new(&[
        ("STRIPE_API_KEY", "a"),
        ("GROQ_API_KEY", " "),
        ("PROXY_API_KEY", "b"),
    ]);
    folder.write(".env/pyvenv.cfg", "");
    assert!(matches!(
        folder.source.load(),
        Err(ConfigError::NothingConfigured { .. })
    ));
    assert_contains(&folder.error(), "keyweir demo");
}

#[test]
fn providers_and_clients_come_from_variables() {
    let folder = Folder::new(&[
        ("GROQ_API_KEY_10", "c"),
        ("GROQ_API_KEY_2", "b"),
        ("GROQ_API_KEY", "a"),
        ("MY_BOX_API_BASE", "http://127.0.0.1:1"),
        ("MY_BOX_API_HEADERS", r#"{"X-Title": "app"}"#),
        ("PROXY_API_KEY", "p"),
        ("KEYWEIR_MODEL", "my_box/smol"),
    ]);
    let config = folder
        .write(".env", "GROQ_API_KEY=loses\nOPENAL_API_KEY=x")
        .load();
    assert_eq!(secrets(&config), ["a", "b", "c"]);
    assert_eq!(
        key_names(&config),
        ["GROQ_API_KEY", "GROQ_API_KEY_2", "GROQ_API_KEY_10"]
    );
    assert_eq!(config.provider("my_box").unwrap().headers["x-title"], "app");
    assert_eq!(&*config.clients.values().next().unwrap().name, "default");
    assert_eq!(&*config.routes[0].targets[0].model, "smol");
    assert_contains(&config.warnings[0], "did you mean OPENAI_API_KEY?");
}

#[test]
fn with_a_file_only_what_it_names_is_read() {
    let folder = Folder::new(&[("GROQ_API_KEY", "a"), ("PROXY_API_KEY", "p")]);
    let config = folder.write("keyweir.toml", LOCAL).load();
    assert!(config.provider("groq").is_none() && config.clients.is_empty());
    assert_contains(&config.warnings[0], "PROXY_API_KEY is not read");
}

#[test]
fn dotenv_values_read_as_people_mean_them() {
    for (text, secret) in [
        ("\u{feff}export @ = abc \r\n", "abc"),
        ("@=a$b${HOME}#c # note", "a$b${HOME}#c"),
        ("@=#a==", "#a=="),
        ("@=\"a $b # \\\"c\" # note", "a $b # \"c"),
        ("@='a\\b'", "a\\b"),
        ("@=“abc”", "abc"),
        ("@=Bearer abc", "abc"),
        ("@=old\n\n  # note\n@=new", "new"),
        ("PEM=\"one\ntwo\"\n$env:@ = 'abc'", "abc"),
    ] {
        let config = Folder::new(&[])
            .write(".env", text.replace('@', "GROQ_API_KEY"))
            .load();
        assert_eq!(secrets(&config), [secret], "{text}");
    }
}

#[test]
fn a_fault_names_its_variable_and_line_but_no_value() {
    for (text, expected) in [
        ("$env:=hunter2", ".env:1:1: expected NAME=value"),
        ("A=1\nhunter2", ".env:2:1: expected NAME=value"),
        (
            "A=\"hunter2\nB=1",
            ".env:1:1: this value's quote is never closed",
        ),
        (
            "A=1\nX_API_BASE=ftp://hunter2",
            ".env:2:1: X_API_BASE: expected a URL",
        ),
        (
            "GROQ_API_HEADERS=hunter2\nGROQ_API_KEY=a",
            ".env:1:1: GROQ_API_HEADERS: expected a JSON object",
        ),
        (
            "GROQ_API_KEY=a\nGROQ_API_KEY_1=hunter2é",
            ".env:2:1: GROQ_API_KEY_1: the secret has",
        ),
    ] {
        let error = Folder::new(&[]).write(".env", text).error();
        assert_contains(&error, expected);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn cloud_credentials_in_dotenv_count_when_they_are_exported_too() {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "s"),
        ("AWS_REGION", "r"),
    ];
    let dotenv = variables
        .map(|(name, value)| format!("{name}={value}\n"))
        .concat();
    assert_eq!(
        &*Folder::new(&variables)
            .write(".env", dotenv)
            .load()
            .providers[0]
            .name,
        "bedrock"
    );
}

/// The config for a `.env`, and its warnings.
fn from_dotenv(text: &str) -> (Config, String) {
    let config = Folder::new(&[]).write(".env", text).load();
    let warnings = config.warnings.join("\n");
    (config, warnings)
}

#[test]
fn a_key_is_found_under_each_usual_name() {
    let folder = Folder::new(&[
        ("GROQ_API_KEY", "a"),
        ("GROQ_API_KEY2", "b"),
        ("GROQ_API_KEYS", r#" c, "d",,e "#),
        ("GROQ_API_KEY_WORK", "f"),
        ("GROQ_API_KEY_FILE", "key.txt"),
        ("GROQ_API_KEY_ID", "no-key"),
        ("PROXY_API_KEY_HEADER", "x-api-key"),
    ]);
    let config = folder.write("key.txt", "g\n").load();
    assert_eq!(secrets(&config), ["a", "b", "c", "d", "e", "f", "g"]);
    assert_eq!(
        key_names(&config)[2..4],
        ["GROQ_API_KEYS", "GROQ_API_KEYS-2"]
    );
    assert!(config.clients.is_empty());
    assert_contains(&config.warnings[0], "GROQ_API_KEY_ID is not used");
    assert_contains(&config.warnings[1], "PROXY_API_KEY_HEADER is not used");
}

#[test]
fn a_key_under_a_second_name_is_used_or_truly_explained() {
    assert_eq!(from_dotenv("GOOGLE_API_KEY=a").1, "");
    assert_eq!(from_dotenv("GOOGLE_API_KEY=a\nGEMINI_API_KEY=a").1, "");
    let (_, said) = from_dotenv("GOOGLE_API_KEY=a\nGEMINI_API_KEY=b");
    assert_contains(
        &said,
        "GOOGLE_API_KEY is not used, as GEMINI_API_KEY goes before it",
    );
    let (_, said) = from_dotenv("HF_TOKEN=a\nHUGGINGFACE_API_KEY=b");
    assert_contains(&said, "HF_TOKEN is not used");
    let (config, _) = from_dotenv("NVIDIA_API_KEY=a\nNVIDIA_NIM_API_KEY_1=b");
    assert_eq!(secrets(&config), ["a", "b"]);
}

#[test]
fn further_dotenv_files_fill_the_gaps() {
    let folder = Folder::new(&[]);
    folder
        .write("b.env", "GROQ_API_KEY_2=loses\nGROQ_API_KEY_3=c")
        .write("a.env", "GROQ_API_KEY=loses\nGROQ_API_KEY_2=b")
        .write("example.env", "GROQ_API_KEY_4=placeholder")
        .write("other.env", "not ours");
    assert_contains(&folder.error(), "nothing is configured");
    let config = folder.write(".env", "GROQ_API_KEY=a").load();
    assert_eq!(secrets(&config), ["a", "b", "c"]);
    assert_contains(&config.warnings[0], "a.env is read too");
    assert_contains(&config.warnings[2], "other.env:1:1: expected NAME=value");
    folder.write("keyweir.toml", "providers.groq.keys = 'env:GROQ_API_KEY_3'");
    assert_eq!(secrets(&folder.load()), ["c"]);
}

const KEY_PROXY: &str = r#"
    PROXY_API_KEY="secret-of-callers"
    GROQ_API_KEY_1="secret-a"
    GROQ_API_HEADERS={"X-Token": "secret-b"}
    NVIDIA_NIM_API_KEY_1=secret-c
    BOX_API_BASE=http://127.0.0.1:1/secret-path/v1
    ROTATION_MODE_GROQ=Sequential  # one at a time
    MAX_CONCURRENT_REQUESTS_PER_KEY_GROQ=4
    MAX_CONCURRENT_REQUESTS_PER_KEY_GROQ_SEQUENTIAL=2
    MAX_CONCURRENT_REQUESTS_PER_KEY_NVIDIA_NIM=3
    MAX_CONCURRENT_REQUESTS_PER_KEY_BOX=-1
    IGNORE_MODELS_GROQ="*-preview*, groq/old"
    WHITELIST_MODELS_GROQ=good-preview
    BOX_MODELS='{"a \"b\"": {}, "deep": {"id": "m.1", "options": {"reasoning_effort": "high"}}}'
    GLOBAL_TIMEOUT=45
    TIMEOUT_CONNECT=2.5
    TIMEOUT_READ_STREAMING=300
    TIMEOUT_READ_NON_STREAMING=900
    DISABLE_COOLDOWN_GROQ=true
    CIRCUIT_BREAKER_FAILURE_THRESHOLD=7
    CIRCUIT_BREAKER_GROQ_FAILURE_THRESHOLD=9
    CIRCUIT_BREAKER_RECOVERY_TIMEOUT=60
    IP_THROTTLE_MIN_CREDENTIALS=2
    IP_THROTTLE_COOLDOWN=11
"#;

#[test]
fn the_key_proxys_settings_act() {
    let (config, said) = from_dotenv(KEY_PROXY);
    assert_eq!(said, "");
    let [local, groq, nvidia] = ["box", "groq", "nvidia"].map(|it| config.provider(it).unwrap());
    let caps = [local, groq, nvidia].map(|it| it.keys[0].limits.max_concurrent);
    assert_eq!(caps, [None, Some(2), Some(3)]);
    assert_eq!(groq.rotation, Rotation::Sequential);
    let offered = ["new", "x-preview", "old", "good-preview"].map(|it| groq.discovery.offers(it));
    assert_eq!(offered, [true, false, false, true]);
    let Timeouts {
        queue,
        connect,
        idle,
        reply,
        ..
    } = groq.timeouts;
    assert_eq!(
        [queue, connect, idle, reply].map(|it| it.as_secs_f64()),
        [45.0, 2.5, 300.0, 900.0]
    );
    assert_eq!([groq, local].map(|it| it.health.rests), [false, true]);
    assert_eq!([groq, local].map(|it| it.health.breaker_failures), [9, 7]);
    let Health {
        breaker_open,
        throttle_keys,
        throttle_rest,
        ..
    } = local.health;
    assert_eq!(
        (
            breaker_open.as_secs(),
            throttle_keys,
            throttle_rest.as_secs()
        ),
        (60, 2, 11)
    );
    assert!(local.lists("a \"b\""));
    assert_eq!(
        local.model("m.1").quirks.force["chat:reasoning_effort"],
        "high"
    );
    assert_eq!(&*config.routes[0].name.0, "box/deep");
}

#[test]
fn a_setting_that_does_not_act_is_named() {
    for (line, why) in [
        ("TIMEOUT_POOL=60", "no such setting"),
        ("A_FORKS_OWN_SETTING=1", "no such setting"),
        ("ROTATION_MODE_MISTRAL=balanced", "no provider of that name"),
        (
            "ROTATION_MODE_BOX=random",
            "expected balanced or sequential",
        ),
        ("IP_THROTTLE_MIN_KEYS=0", "expected a whole number"),
        ("TRANSIENT_RETRY_DELAY=1e99", "expected a number of seconds"),
        (
            "MAX_CONCURRENT_REQUESTS_PER_KEY_GROQ_BALANCED=1",
            "that mode",
        ),
        (
            r#"GROQ_MODELS={"m": {"options": {"api_key": "k"}}}"#,
            "api_key is no field",
        ),
        ("GROQ_MODELS=a,b", "expected JSON"),
        ("IGNORE_MODELS_BOX=m?", "only * is a wildcard"),
    ] {
        let (_, said) = from_dotenv(&format!("{KEY_PROXY}{line}"));
        assert_contains(&said, line.split('=').next().unwrap());
        assert_contains(&said, why);
    }
    assert_eq!(from_dotenv("GROQ_API_KEY=a\nDATABASE_URL=b").1, "");
}

#[test]
fn kilo_codes_base_gets_no_version() {
    for (base, expected) in [
        ("https://kilo.ai/api/openrouter", "api.kilo.ai/api/gateway"),
        (
            "https://api.kilo.ai/api/gateway/",
            "api.kilo.ai/api/gateway",
        ),
        (
            "https://relay.example/api/openrouter",
            "relay.example/api/openrouter",
        ),
    ] {
        let (config, _) = from_dotenv(&format!("KILOCODE_API_KEY=a\nKILOCODE_API_BASE={base}"));
        let endpoint = &config.providers[0].endpoints[0];
        assert_eq!(endpoint.origin.host.clone() + &endpoint.base_path, expected);
    }
}

#[test]
fn the_file_that_init_writes_means_the_same_and_holds_no_secret() {
    let folder = Folder::new(&[("MISTRAL_API_KEYS", "secret-d,secret-e")]);
    let meaning = |config: Config| {
        let parts = (
            config.server,
            config.timeouts,
            config.providers,
            config.routes,
            config.clients,
        );
        format!("{parts:?}")
    };
    let before = meaning(folder.write(".env", KEY_PROXY).load());
    let (text, _) = folder.source.describe_environment().unwrap();
    assert!(!text.contains("secret-"), "{text}");
    assert_eq!(meaning(folder.write("keyweir.toml", text).load()), before);
}

#[test]
fn a_file_that_leaves_out_what_dotenv_has_gets_a_notice() {
    let folder = Folder::new(&[("OPENAI_API_KEY", "of-the-shell")]);
    let dotenv = "GROQ_API_KEY=a\nGROQ_API_KEY_2=b\nMISTRAL_API_KEY=c\nSTRIPE_API_KEY=d\nAZURE_OPENAI_API_KEY=e\nGLOBAL_TIMEOUT=1";
    folder.write(".env", dotenv);
    folder.write("keyweir.toml", "providers.groq.keys = 'env:GROQ_API_KEY'");
    let [groq, mistral, azure, setting] = &folder.load().warnings[..] else {
        panic!("{:?}", folder.load().warnings)
    };
    assert_contains(groq, r#"add ["env:GROQ_API_KEY_2"] to groq's keys"#);
    assert_contains(
        mistral,
        r#"add [providers.mistral] with keys = ["env:MISTRAL_API_KEY"]"#,
    );
    assert_contains(azure, "has no [providers.azure]");
    assert_contains(setting, "GLOBAL_TIMEOUT");
}

#[test]
fn the_drain_is_delayed_only_in_kubernetes_or_on_request() {
    const POD: (&str, &str) = ("KUBERNETES_SERVICE_HOST", "10.0.0.1");
    let delay = |folder: &Folder| folder.load().timeouts.drain_delay.as_secs();
    let key = ("GROQ_API_KEY", "a");
    assert_eq!(delay(&Folder::new(&[key])), 0);
    assert_eq!(delay(&Folder::new(&[key, POD])), 5);
    assert_eq!(
        delay(&Folder::new(&[key, POD, ("KEYWEIR_DRAIN_DELAY", "9s")])),
        9
    );
    assert_eq!(delay(Folder::new(&[POD]).write("keyweir.toml", LOCAL)), 5);
    let none = format!("timeouts.drain_delay = '0s'\n{LOCAL}");
    assert_eq!(delay(Folder::new(&[POD]).write("keyweir.toml", none)), 0);
}
