//! Other gateways, each with one worker and the settings that its docs advise for production.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::launch::{CLIENT_KEY, Launch, Place, bearer, free_address};
use crate::mock::PROVIDER_KEY;

/// Node compiles its hot code, and smg finds its provider's models, meanwhile.
const WARM_UP: Duration = Duration::from_secs(2);
/// Switchyard's package has its Rust server as a Python class, and no command.
const SWITCHYARD: &str = "import signal, sys
from switchyard_rust.server import Server
with Server('conf/proxy', int(sys.argv[1])):
    signal.pause()";

#[derive(Clone, Copy)]
pub enum Peer {
    Busbar,
    Switchyard,
    Smg,
    LiteLlm,
    Portkey,
}

impl Peer {
    /// Those that `scripts/bench` installs, and where their programs are in its folder.
    pub const INSTALLED: [(Self, &str); 4] = [
        (Self::Switchyard, "nemo-switchyard/bin/python"),
        (Self::Smg, "smg/bin/smg"),
        (Self::LiteLlm, "litellm/bin/litellm"),
        (Self::Portkey, "portkey/node_modules/.bin/gateway"),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Busbar => "Busbar",
            Self::Switchyard => "Switchyard",
            Self::Smg => "smg",
            Self::LiteLlm => "LiteLLM",
            Self::Portkey => "Portkey",
        }
    }

    pub fn launch(self, program: &Path, place: &Place) -> Result<Launch> {
        let mut launch = Launch {
            command: Command::new(program),
            config: String::new(),
            credentials: bearer(PROVIDER_KEY),
            translates: !matches!(self, Self::Smg | Self::Portkey),
            warm_up: WARM_UP,
        };
        let command = &mut launch.command;
        command.env("TOKIO_WORKER_THREADS", "1");
        command.env("PROVIDER_KEY", PROVIDER_KEY);
        if let Some(certificate) = place.certificate {
            command.env("SSL_CERT_FILE", certificate);
            command.env("NODE_EXTRA_CA_CERTS", certificate);
        }
        let port = place.listen.port().to_string();
        match self {
            Self::Busbar => {
                let catalog = format!("mock: {{protocol: openai, base_url: '{}'}}", place.url());
                fs::write(place.folder.join("providers.yaml"), catalog)?;
                command.envs([("BUSBAR_CONFIG", "conf/proxy"), ("RUST_LOG", "error")]);
                launch.config = include_str!("busbar.yaml")
                    .replace("@ADMIN@", &free_address()?.to_string())
                    .replace("@FOLDER@", &place.folder.to_string_lossy())
                    .replace("@H2C@", &place.is_h2c.to_string());
            }
            Self::Switchyard => {
                command
                    .args(["-c", SWITCHYARD, &port])
                    .env("RUST_LOG", "error");
                launch.config = include_str!("switchyard.toml").into();
            }
            Self::Smg => {
                command.args(["launch", "--backend", "openai", "--host", "127.0.0.1"]);
                command.args(["--port", &port, "--worker-urls", &place.url()]);
                command.args(["--prometheus-port", &free_address()?.port().to_string()]);
                command.args(["--log-level", "warn", "--max-concurrent-requests", "20000"]);
                if let Some(certificate) = place.certificate {
                    command.arg("--ca-cert-paths").arg(certificate);
                }
            }
            Self::LiteLlm => {
                command.args(["--config", "conf/proxy", "--host", "127.0.0.1"]);
                command.args(["--port", &port, "--num_workers", "1"]).envs([
                    ("LITELLM_MODE", "PRODUCTION"),
                    ("LITELLM_LOG", "ERROR"),
                    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
                ]);
                launch.config = include_str!("litellm.yaml").into();
                launch.credentials = bearer(&format!("sk-{CLIENT_KEY}"));
            }
            Self::Portkey => {
                command.env("NODE_ENV", "production");
                command.args([&format!("--port={port}"), "--headless"]);
                launch.credentials += "\r\nx-portkey-provider: openai";
                launch.credentials += &format!("\r\nx-portkey-custom-host: {}/v1", place.url());
            }
        }
        Ok(launch)
    }
}
