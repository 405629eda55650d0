//! The programs that are compared, and how each is configured and started.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::Result;
use crate::mock::PROVIDER_KEY;
use crate::process::Process;

pub const CLIENT_KEY: &str = "kw_benchClient0123456789abcdefghijklmnopq";

pub enum Proxy {
    Nginx,
    Keyweir(PathBuf),
}

pub struct Running {
    pub process: Process,
    pub address: SocketAddr,
    /// A proxy that can't translate is sent chat, and so relays the bytes that the provider
    /// would have seen and sent anyway.
    pub translates: bool,
    folder: TempDir,
}

impl Proxy {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Keyweir(_) => "keyweir",
        }
    }

    pub async fn start(&self, provider: SocketAddr) -> Result<Running> {
        let folder = TempDir::new()?;
        // nginx can't be asked for any free port, so one is found for it.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let (mut command, template) = self.command(address);
        let config = template
            .replace("@LISTEN@", &address.to_string())
            .replace("@PROVIDER@", &provider.to_string())
            .replace("@PROVIDER_KEY@", PROVIDER_KEY)
            .replace("@CLIENT_KEY@", CLIENT_KEY);
        // The log is kept apart from the config, whose folder keyweir watches.
        fs::create_dir(folder.path().join("conf"))?;
        fs::write(folder.path().join("conf/proxy"), config)?;
        let log = File::create(folder.path().join("log"))?;
        let child = command
            .current_dir(&folder)
            .env_clear()
            .env("HOME", folder.path())
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
        let translates = !matches!(self, Self::Nginx);
        let mut running = Running { process: Process(child), address, translates, folder };
        if !running.listens().await? {
            return Err(format!("{} did not start:\n{}", self.name(), running.last_words()).into());
        }
        Ok(running)
    }

    /// The command, and the template of the config that it reads from `conf/proxy`.
    fn command(&self, address: SocketAddr) -> (Command, &'static str) {
        match self {
            Self::Nginx => {
                let mut command = Command::new("nginx");
                command.args(["-p", ".", "-c", "conf/proxy", "-e", "stderr"]);
                (command, include_str!("nginx.conf"))
            }
            Self::Keyweir(binary) => {
                let mut command = Command::new(binary);
                command.args(["serve", "--config", "conf/proxy", "--listen", &address.to_string()]);
                (command, include_str!("keyweir.toml"))
            }
        }
    }
}

impl Running {
    async fn listens(&mut self) -> Result<bool> {
        for _ in 0..1000 {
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

    /// The end of its log.
    pub fn last_words(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}
