//! How a deployment reaches its provider: the address, the headers and the key.

use std::net::IpAddr;

use http::HeaderName;
use serde_json::{Value, json};

use super::fields::{Fields, may_be_secret, text, variable};
use super::report::Report;
use super::services::{Service, preset_at};
use crate::config::Url;
use crate::config::resolve::Presets;

/// What people write where a server needs no key and LiteLLM insists on one.
const PLACEHOLDERS: [&str; 6] = [
    "empty",
    "no-key",
    "none",
    "not-needed",
    "not-required",
    "sk-no-key-required",
];
const PUBLIC_HEADERS: [&str; 5] = [
    "anthropic-beta",
    "anthropic-version",
    "http-referer",
    "user-agent",
    "x-title",
];

pub(super) struct Connection {
    /// What its provider is named after.
    pub stem: String,
    /// A provider's table, without keys and models.
    pub table: Value,
    pub key: Option<Value>,
}

/// Takes one deployment's parameters.
struct Reader<'r, 'v> {
    params: &'r mut Fields,
    report: &'r mut Report<'v>,
    place: &'r str,
    stem: String,
}

impl Connection {
    /// The address may show that `service` is another one. The error says why it can't be reached.
    pub fn take<'p>(
        service: &mut Service<'p>,
        params: &mut Fields,
        place: &str,
        group: &str,
        presets: &'p Presets,
        report: &mut Report<'_>,
    ) -> Result<Self, String> {
        let stem = service.name.clone();
        let mut reader = Reader {
            params,
            report,
            place,
            stem,
        };
        let base_url = reader.base_url(service, presets)?;
        if let Some(preset) = service.preset {
            if preset.closure("").is_some() && base_url.is_none() {
                return Err(format!("the service {} has closed", preset.name));
            }
            reader.stem.clone_from(&preset.name);
        }
        let mut table = json!({
            "preset": service.preset.map(|it| &it.name),
            "base_url": base_url,
        });
        let key = match service.preset.map(|it| it.name.as_str()) {
            Some("bedrock") => Some(reader.bedrock(&mut table)),
            Some("vertex") => Some(reader.vertex(&mut table)),
            Some("azure") => reader.entra().or_else(|| reader.key(service, group)),
            _ => reader.key(service, group),
        };
        table["headers"] = reader.headers();
        for (theirs, ours) in [("timeout", "reply"), ("stream_timeout", "first_event")] {
            if let Some(duration) = reader.params.duration(theirs) {
                table["timeouts"][ours] = duration;
            }
        }
        Ok(Self {
            stem: reader.stem,
            table,
            key,
        })
    }
}

impl Reader<'_, '_> {
    fn hide(&mut self, text: &str, field: &str) -> String {
        let place = format!("{}.litellm_params.{field}", self.place);
        self.report.secret(text, &self.stem, &place)
    }

    fn secret(&mut self, field: &str) -> Option<String> {
        self.params.text(field).map(|text| self.hide(&text, field))
    }

    /// A setting that is no secret.
    fn plain(&mut self, field: &str) -> Option<String> {
        let text = self.params.text(field)?;
        Some(variable(&text).map_or(text.clone(), |name| format!("env:{name}")))
    }

    fn base_url<'p>(
        &mut self,
        service: &mut Service<'p>,
        presets: &'p Presets,
    ) -> Result<Option<String>, &'static str> {
        let usual = service.variable("API_BASE");
        let is_needed =
            service.is("azure") || (service.preset.is_none() && service.address.is_none());
        let fields = ["api_base", "base_url", "aws_bedrock_runtime_endpoint"];
        let base = fields.iter().find_map(|field| self.plain(field));
        let base = base
            .or_else(|| self.report.first_set(&[&usual]))
            .or(service.address.map(str::to_owned))
            .or(is_needed.then(|| format!("env:{usual}")));
        let Some(base) = base else { return Ok(None) };
        // To LiteLLM, `openai` with an address is any server that speaks its format.
        if service.is("openai") {
            service.preset = None;
        }
        if let Some(name) = base.strip_prefix("env:") {
            let words = name
                .split('_')
                .filter(|it| !["API", "BASE", "URL"].contains(it));
            self.stem = words.collect::<Vec<_>>().join("_").to_lowercase();
            return Ok(Some(base));
        }
        let url = Url::parse(&base)
            .ok()
            .filter(|_| !base.contains(['$', '{']));
        let url = url.ok_or("its api_base is no plain URL")?;
        if let Some(preset) = preset_at(&url, presets).filter(|_| service.preset.is_none()) {
            service.preset = Some(preset);
            return Ok(None);
        }
        if service.address.is_none() {
            self.stem = stem_of(&url.origin.host);
        }
        Ok(Some(self.written_url(base, &url, service)))
    }

    fn written_url(&mut self, base: String, url: &Url, service: &Service<'_>) -> String {
        let root = format!("{}://{}", url.origin.scheme(), url.origin.authority);
        let path = url.path.trim_end_matches('/');
        let is_version = |it: &str| matches!(it.as_bytes(), [b'v', b'0'..=b'9', ..]);
        let is_complete = path.split('/').any(is_version) || path.ends_with("/chat/completions");
        if service.is("azure") && url.origin.host.ends_with(".azure.com") {
            // The rest names a deployment, or a version of the API.
            root
        } else if url.query.is_some() || path.split('/').any(|it| may_be_secret(&it.into())) {
            self.hide(&base, "api_base")
        } else if service.preset.is_none() && !is_complete {
            // LiteLLM adds no version to a path.
            format!("{root}{path}/chat/completions")
        } else {
            base
        }
    }

    fn key(&mut self, service: &Service<'_>, group: &str) -> Option<Value> {
        let is_hosted =
            service.address.is_some() || service.preset.is_some_and(|it| !it.is_local());
        let is_placeholder =
            |key: &str| PLACEHOLDERS.contains(&&*key.to_lowercase().replace('_', "-"));
        match self.params.text("api_key") {
            Some(key) if is_placeholder(&key) && !is_hosted => return None,
            Some(key) => return Some(self.hide(&key, "api_key").into()),
            None => {}
        }
        let usual = match service.preset {
            Some(preset) if service.name == "openai" => {
                format!("{}_API_KEY", preset.name.to_uppercase())
            }
            _ => service.variable("API_KEY"),
        };
        if service.name == "openai" && !is_hosted {
            let why = "a server without an api_key is sent none, and not OPENAI_API_KEY";
            self.report.differs(why, group);
            return None;
        }
        let others = service.preset.iter().flat_map(|it| &it.env);
        let names: Vec<_> = [&usual]
            .into_iter()
            .chain(others)
            .map(String::as_str)
            .collect();
        let found = self.report.first_set(&names);
        found
            .or(is_hosted.then(|| format!("env:{usual}")))
            .map(Value::from)
    }

    fn entra(&mut self) -> Option<Value> {
        let secret = self.secret("client_secret")?;
        Some(json!({ "entra": {
            "tenant": self.plain("tenant_id").unwrap_or("env:AZURE_TENANT_ID".into()),
            "client_id": self.plain("client_id").unwrap_or("env:AZURE_CLIENT_ID".into()),
            "client_secret": secret,
            "scope": self.plain("azure_scope"),
        }}))
    }

    /// Without a key, LiteLLM uses AWS's chain of credentials.
    fn bedrock(&mut self, table: &mut Value) -> Value {
        let regions = ["AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION"];
        let region = self
            .plain("aws_region_name")
            .or_else(|| self.report.first_set(&regions));
        table["region"] = region.unwrap_or("env:AWS_REGION".into()).into();
        if let Some(key) = self.secret("api_key") {
            key.into()
        } else if let Some(secret) = self.secret("aws_secret_access_key") {
            json!({ "aws": {
                "access_key_id": self.secret("aws_access_key_id").unwrap_or("env:AWS_ACCESS_KEY_ID".into()),
                "secret_access_key": secret,
                "session_token": self.secret("aws_session_token"),
            }})
        } else if let Some(profile) = self.plain("aws_profile_name") {
            json!({ "aws": { "profile": profile } })
        } else {
            let token = self.report.first_set(&["AWS_BEARER_TOKEN_BEDROCK"]);
            token.map_or(json!({ "aws": "default" }), Value::from)
        }
    }

    fn vertex(&mut self, table: &mut Value) -> Value {
        let project = self
            .plain("vertex_project")
            .or_else(|| self.plain("vertex_ai_project"));
        let location = self
            .plain("vertex_location")
            .or_else(|| self.plain("vertex_ai_location"));
        let location = location.or_else(|| self.report.first_set(&["VERTEXAI_LOCATION"]));
        table["project"] = project
            .or_else(|| self.report.first_set(&["VERTEXAI_PROJECT"]))
            .into();
        table["location"] = location.unwrap_or("us-central1".into()).into();
        let written = |it: &Value| Some(text(it).unwrap_or_else(|| it.to_string()));
        let account = match self.params.take("vertex_credentials", written) {
            Some(path) if path.ends_with(".json") => path,
            Some(json) => self.hide(&json, "vertex_credentials"),
            None => "default".to_owned(),
        };
        json!({ "service_account": account })
    }

    fn headers(&mut self) -> Value {
        let mut headers = Value::Null;
        for field in ["extra_headers", "headers"] {
            let pair = |(name, value): (&String, &Value)| {
                Some((name.parse::<HeaderName>().ok()?, text(value)?))
            };
            let all = |it: &Value| it.as_object()?.iter().map(pair).collect::<Option<Vec<_>>>();
            for (name, value) in self.params.take(field, all).unwrap_or_default() {
                let is_public =
                    PUBLIC_HEADERS.contains(&name.as_str()) && variable(&value).is_none();
                headers[name.as_str()] = match is_public {
                    true => value.into(),
                    false => self.hide(&value, &format!("{field}.{name}")).into(),
                };
            }
        }
        if let Some(organization) = self.plain("organization") {
            headers["openai-organization"] = organization.into();
        }
        headers
    }
}

/// `example` for `api.example.com`.
fn stem_of(host: &str) -> String {
    let is_local =
        host.parse::<IpAddr>().is_ok() || host == "localhost" || host.ends_with(".internal");
    let name = host.rsplit('.').nth(1).unwrap_or(host);
    if is_local { "local" } else { name }.to_owned()
}
