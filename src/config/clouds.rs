//! The variables that set up Azure, Vertex and Bedrock when there is no config file.
//!
//! A shell often holds a cloud's general credentials for other work. They are used only if `.env`
//! has them, or if a variable that is meant for the provider alone is set too.

use serde_json::json;

use super::context::Variables;
use super::schema::Table;

/// Settings and their variables. The first that is set counts.
type Names = &'static [(&'static str, &'static str)];

struct Cloud {
    provider: &'static str,
    /// Variables that are meant for this provider alone.
    own: Names,
    general: Names,
    /// The kind of key that the general credentials make, and its fields. The first must be set.
    credential: (&'static str, Names),
}

const CLOUDS: [Cloud; 3] = [
    Cloud {
        provider: "azure",
        own: &[
            ("keys", "AZURE_OPENAI_API_KEY"),
            ("base_url", "AZURE_OPENAI_ENDPOINT"),
            ("resource", "AZURE_RESOURCE_NAME"),
        ],
        general: &[],
        credential: (
            "entra",
            &[
                ("client_secret", "AZURE_CLIENT_SECRET"),
                ("client_id", "AZURE_CLIENT_ID"),
                ("tenant", "AZURE_TENANT_ID"),
                ("authority", "AZURE_AUTHORITY_HOST"),
            ],
        ),
    },
    Cloud {
        provider: "bedrock",
        own: &[
            ("keys", "AWS_BEARER_TOKEN_BEDROCK"),
            ("region", "BEDROCK_REGION"),
        ],
        general: &[("region", "AWS_REGION"), ("region", "AWS_DEFAULT_REGION")],
        credential: (
            "aws",
            &[
                ("access_key_id", "AWS_ACCESS_KEY_ID"),
                ("secret_access_key", "AWS_SECRET_ACCESS_KEY"),
                ("session_token", "AWS_SESSION_TOKEN"),
            ],
        ),
    },
    Cloud {
        provider: "vertex",
        own: &[
            ("project", "VERTEX_PROJECT"),
            ("location", "VERTEX_LOCATION"),
        ],
        general: &[
            ("project", "GOOGLE_CLOUD_PROJECT"),
            ("location", "GOOGLE_CLOUD_LOCATION"),
        ],
        credential: ("service_account", &[("", "GOOGLE_APPLICATION_CREDENTIALS")]),
    },
];

/// Adds to the providers that the usual `NAME_API_` variables have made.
pub(super) fn add(providers: &mut Table, variables: &Variables) {
    let set = |names: Names| {
        let names = names
            .iter()
            .filter(|(_, name)| variables.contains_key(*name));
        names.map(|(setting, name)| (*setting, format!("env:{name}")))
    };
    for Cloud {
        provider,
        own,
        general,
        credential: (kind, fields),
    } in CLOUDS
    {
        let leading = fields.first().and_then(|(_, name)| variables.get(*name));
        let in_dotenv = leading.is_some_and(|it| it.in_dotenv);
        if !providers.contains_key(provider) && set(own).next().is_none() && !in_dotenv {
            continue;
        }
        let table = providers.entry(provider).or_insert_with(|| json!({}));
        let Some(table) = table.as_object_mut() else {
            continue;
        };
        for (setting, reference) in set(own).chain(set(general)) {
            table.entry(setting).or_insert(reference.into());
        }
        if leading.is_some() {
            let fields: Table = set(fields)
                .map(|(field, text)| (field.into(), text.into()))
                .collect();
            let credential = fields.get("").cloned().unwrap_or(fields.into());
            table
                .entry("keys")
                .or_insert(json!([{ "name": kind, kind: credential }]));
        }
    }
}

/// Each cloud, with each variable that holds a key of its.
pub(super) fn key_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    CLOUDS.iter().flat_map(|cloud| {
        let keys = cloud.own.iter().filter(|(setting, _)| *setting == "keys");
        let all = keys.chain(cloud.credential.1.first());
        all.map(|(_, variable)| (cloud.provider, *variable))
    })
}

pub(super) fn variable_for(setting: &str) -> Option<&'static str> {
    let mut names = CLOUDS.iter().flat_map(|cloud| cloud.own);
    names
        .find(|(known, _)| *known == setting)
        .map(|(_, variable)| *variable)
}

pub(super) fn reads(variable: &str) -> bool {
    CLOUDS
        .iter()
        .flat_map(|cloud| cloud.own)
        .any(|(_, name)| *name == variable)
}
