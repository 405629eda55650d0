//! The programs that are compared, and how each is configured and started.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::Result;
use crate::launch::{CLIENT_KEY, Launch, Place, bearer, free_address};
use crate::mock::PROVIDER_KEY;
use crate::peers::Peer;
use crate::process::Process;
use crate::rows::Setup;

pub enum Proxy {
    Nginx,
    Keyweir(PathBuf),
    /// This program again, as [`crate::bare`].
    Bare,
    /// With the path of its program.
    Peer(Peer, PathBuf),
    /// Stands in front of the mock, which speaks no TLS and no HTTP/2.
    Front {
        has_tls: bool,
    },
}

pub struct Running {
    pub process: Process,
    pub address: SocketAddr,
    pub credentials: String,
    /// A proxy that can't translate is sent chat, and so relays the bytes that the provider
    /// would have seen and sent anyway.
    pub translates: bool,
    pub warm_up: Duration,
    folder: TempDir,
}

impl Proxy {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Nginx | Self::Front { .. } => "nginx",
            Self::Keyweir(_) => "keyweir",
            Self::Bare => "Pingora",
            Self::Peer(peer, _) => peer.name(),
        }
    }

    /// Whether it can be made to trust the mock's certificate. If not, it is spared TLS.
    pub fn takes_certificate(&self) -> bool {
        !matches!(self, Self::Bare | Self::Peer(Peer::Busbar, _))
    }

    pub async fn start(
        &self,
        setup: Setup,
        provider: SocketAddr,
        certificate: Option<&Path>,
    ) -> Result<Running> {
        let folder = TempDir::new()?;
        let address = free_address()?;
        let place = Place {
            listen: address,
            provider,
            certificate,
            is_h2c: setup.tls && certificate.is_none(),
            folder: folder.path(),
        };
        let Launch {
            mut command,
            config,
            credentials,
            translates,
            warm_up,
        } = self.launch(setup, &place)?;
        let config = config
            .replace("@LISTEN@", &address.to_string())
            .replace("@SCHEME@", certificate.map_or("http", |_| "https"))
            .replace("@PROVIDER@", &provider.to_string())
            .replace("@PROVIDER_KEY@", PROVIDER_KEY)
            .replace("@CLIENT_KEY@", CLIENT_KEY);
        // The log is kept apart from the config, whose folder keyweir watches.
        fs::create_dir(folder.path().join("conf"))?;
        fs::write(folder.path().join("conf/proxy"), config)?;
        let log = File::create(folder.path().join("log"))?;
        let own: Vec<_> = command
            .get_envs()
            .filter_map(|(name, it)| Some((name.to_owned(), it?.to_owned())))
            .collect();
        let child = command
            .current_dir(&folder)
            .env_clear()
            .envs(own)
            .env("HOME", folder.path())
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
        let process = Process(child);
        let mut running = Running {
            process,
            address,
            credentials,
            translates,
            warm_up,
            folder,
        };
        if !running.listens().await? {
            return Err(format!("{} did not start:\n{}", self.name(), running.last_words()).into());
        }
        tokio::time::sleep(warm_up).await;
        Ok(running)
    }

    fn launch(&self, setup: Setup, place: &Place) -> Result<Launch> {
        let nginx = |config: &str| {
            let mut command = Command::new("nginx");
            command.args(["-p", ".", "-c", "conf/proxy", "-e", "stderr"]);
            (command, config.to_owned())
        };
        let (command, config) = match self {
            Self::Nginx => nginx(include_str!("nginx.conf")),
            Self::Front { has_tls: false } => {
                nginx(&include_str!("nginx.conf").replace("backlog=", "http2 backlog="))
            }
            Self::Front { has_tls: true } => {
                make_certificate(place.folder)?;
                let tls = "ssl http2 backlog=4096;
                    ssl_certificate ../cert.pem; ssl_certificate_key ../key.pem;
                    ssl_protocols TLSv1.3";
                nginx(&include_str!("nginx.conf").replace("backlog=4096", tls))
            }
            Self::Keyweir(binary) => {
                let mut command = Command::new(binary);
                command.args(["serve", "--config", "conf/proxy", "--listen"]);
                command.arg(place.listen.to_string());
                (command, keyweir_config(setup, place.certificate))
            }
            Self::Bare => {
                let mut command = Command::new(std::env::current_exe()?);
                command
                    .arg("--bare")
                    .args([place.listen, place.provider].map(|it| it.to_string()))
                    .args(place.is_h2c.then_some("--h2c"));
                (command, String::new())
            }
            Self::Peer(peer, program) => return peer.launch(program, place),
        };
        let translates = matches!(self, Self::Keyweir(_));
        let credentials = bearer(CLIENT_KEY);
        let warm_up = Duration::ZERO;
        Ok(Launch {
            command,
            config,
            credentials,
            translates,
            warm_up,
        })
    }
}

fn keyweir_config(setup: Setup, certificate: Option<&Path>) -> String {
    let keys: Vec<_> = (0..setup.provider_keys)
        .map(|n| format!("{PROVIDER_KEY}{n}"))
        .collect();
    let others = (1..setup.client_keys).map(|n| format!("c{n}.key = '{CLIENT_KEY}{n}'\n"));
    include_str!("keyweir.toml")
        .replace("@THREADS@", &setup.threads.to_string())
        .replace("@KEYS@", &format!("{keys:?}"))
        .replace(
            "@CA@",
            &certificate
                .map(|path| format!("ca = {path:?}"))
                .unwrap_or_default(),
        )
        .replace("@OTHER_CLIENTS@", &others.collect::<String>())
}

fn make_certificate(folder: &Path) -> Result<()> {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout key.pem -out cert.pem";
    let made = Command::new("openssl")
        .args(request.split_whitespace())
        .current_dir(folder)
        .output()?;
    made.status
        .success()
        .then_some(())
        .ok_or(String::from_utf8_lossy(&made.stderr).into())
}

impl Running {
    async fn listens(&mut self) -> Result<bool> {
        for _ in 0..12_000 {
            tokio::time::sleep(Duration::from_millis(10)).await;
            if self.process.0.try_wait()?.is_some() {
                break;
            }
            if TcpStream::connect(self.address).is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The certificate of a [`Proxy::Front`], if it has TLS.
    pub fn certificate(&self) -> Option<PathBuf> {
        Some(self.folder.path().join("cert.pem")).filter(|path| path.exists())
    }

    /// The end of its log.
    pub fn last_words(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}
