//! The encrypted records of conversations, on a fleet's server. `records.lua` keeps them in bounds.
//!
//! They have a connection of their own, so that a large one never holds up a limit.

use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Script};
use serde_json::json;

use super::connection::{client, within};
use crate::config::{ConversationSettings, Fleet};

/// The least time that a call is given, since records can be large.
const LEAST_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failure, calls fail at once for this long.
const PAUSE: Duration = Duration::from_secs(1);
/// The server takes no lifetime near the end of its clock.
const LONGEST_RETENTION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// What one client does to its records. Each record is filed under a locator.
#[derive(Default)]
pub struct RecordChange {
    /// Stands for the client.
    pub owner: String,
    /// Each new record, after its locator.
    pub put: Vec<(String, String)>,
    /// The records whose retention starts again.
    pub renew: Vec<String>,
    pub delete: Vec<String>,
}

pub struct FleetRecords {
    script: Script,
    connection: Option<(Fleet, MultiplexedConnection)>,
    /// When the server last failed, and how.
    failure: Option<(Instant, String)>,
}

impl Default for FleetRecords {
    fn default() -> Self {
        Self {
            script: Script::new(include_str!("records.lua")),
            connection: None,
            failure: None,
        }
    }
}

impl FleetRecords {
    /// The records in the order asked for. The list ends early, with the one that takes it past
    /// `most_bytes`.
    pub async fn read(
        &mut self,
        fleet: &Fleet,
        locators: &[String],
        most_bytes: usize,
    ) -> Result<Vec<Option<String>>, String> {
        let job = json!({"read": locators, "most": most_bytes});
        self.call(fleet, &job.to_string(), &[]).await
    }

    pub async fn change(
        &mut self,
        fleet: &Fleet,
        change: &RecordChange,
        settings: &ConversationSettings,
    ) -> Result<(), String> {
        let job = json!({
            "owner": change.owner,
            "renew": change.renew,
            "delete": change.delete,
            "retention": retention_millis(settings),
            "most": settings.max_fleet_memory,
        });
        match self
            .call::<bool>(fleet, &job.to_string(), &change.put)
            .await?
        {
            true => Ok(()),
            false => Err("the fleet's server has no room for a turn; \
                raise `conversations.max_fleet_memory`, or the server's `maxmemory`"
                .into()),
        }
    }

    /// Deletes some of the records that have expired. Returns whether more are left.
    pub async fn sweep(
        &mut self,
        fleet: &Fleet,
        settings: &ConversationSettings,
    ) -> Result<bool, String> {
        let job = json!({"sweep": true, "retention": retention_millis(settings)});
        self.call(fleet, &job.to_string(), &[]).await
    }

    async fn call<T: FromRedisValue>(
        &mut self,
        fleet: &Fleet,
        job: &str,
        records: &[(String, String)],
    ) -> Result<T, String> {
        if let Some((_, error)) = self.failure.as_ref().filter(|it| it.0.elapsed() < PAUSE) {
            return Err(error.clone());
        }
        let was_connected = self.connection.is_some();
        let mut reply = self.call_once(fleet, job, records).await;
        // The server may have closed a connection that was idle. Every job can be done twice.
        if reply.is_err() && was_connected {
            reply = self.call_once(fleet, job, records).await;
        }
        let error = reply.as_ref().err();
        self.failure = error.map(|error| (Instant::now(), error.clone()));
        reply
    }

    async fn call_once<T: FromRedisValue>(
        &mut self,
        fleet: &Fleet,
        job: &str,
        records: &[(String, String)],
    ) -> Result<T, String> {
        let known = self
            .connection
            .take()
            .filter(|(made_for, _)| made_for == fleet);
        let mut call = self.script.key(format!("{}:stored:", fleet.name));
        call.arg(job);
        for (locator, record) in records {
            call.arg(locator).arg(record);
        }
        let exchange = async {
            let mut server = match known {
                Some((_, server)) => server,
                None => {
                    let config = AsyncConnectionConfig::new()
                        .set_connection_timeout(None)
                        .set_response_timeout(None);
                    let client = client(fleet)?;
                    client
                        .get_multiplexed_async_connection_with_config(&config)
                        .await?
                }
            };
            let reply: T = call.invoke_async(&mut server).await?;
            Ok((server, reply))
        };
        let (server, reply) = within(fleet.timeout.max(LEAST_TIMEOUT), fleet, exchange).await?;
        self.connection = Some((fleet.clone(), server));
        Ok(reply)
    }
}

fn retention_millis(settings: &ConversationSettings) -> u64 {
    settings.retention.min(LONGEST_RETENTION).as_millis() as u64
}
