//! A pool's state for one model.

use std::sync::Arc;

use super::rota::Rota;
use super::scope::{Scope, Scopes};
use super::{Ask, Pool, PooledKey, Ticket};
use crate::admission::health::{Breaker, Suspects};
use crate::admission::limits::{Forecast, Need};
use crate::admission::{Block, Time};
use crate::config::{Model, Provider};

/// Clients choose model names, so beyond this many, an idle lane gives way to a new one.
const MOST_LANES: usize = 512;

#[derive(Debug, Default)]
pub struct Lane {
    pub model: Arc<str>,
    pub settings: Arc<Model>,
    pub whole: Scope,
    pub keys: Scopes,
    pub accounts: Scopes,
    pub breaker: Breaker,
    pub suspects: Suspects,
    pub rota: Rota,
    /// The first waiter in its line, and what that was last told.
    pub head: Option<(Ticket, Block)>,
    pub forecast: Forecast,
    /// The model exists: it has answered, here or before a restart.
    pub proven: bool,
    pub last_used: Time,
}

impl Lane {
    pub fn configure(&mut self, provider: &Provider, keys: &[PooledKey], current: &[usize]) {
        self.settings = provider.model(&self.model).clone();
        self.rota =
            self.rota.with_keys(current.iter().map(|&key| (key, keys[key].config.priority)));
    }

    pub fn need(&self, ask: &Ask) -> Need {
        let cost = self.forecast.cost(ask.input_tokens, ask.max_output);
        Need { cost, prompt: ask.input_tokens, oversize: ask.oversize }
    }

    pub fn scopes(&mut self) -> impl Iterator<Item = &mut Scope> {
        let narrow = self.keys.iter_mut().chain(self.accounts.iter_mut());
        narrow.map(|(_, scope)| scope).chain([&mut self.whole])
    }
}

impl Pool {
    /// The index of a model's lane. It stays valid while a call or a waiter is in the lane.
    pub(super) fn lane(&mut self, model: &Arc<str>) -> usize {
        if let Some(&index) = self.by_model.get(model) {
            return index;
        }
        let mut lane = Lane { model: model.clone(), ..Lane::default() };
        lane.configure(&self.provider, &self.keys, &self.current);
        let index = match self.spare_lane() {
            Some(index) => {
                let old = std::mem::replace(&mut self.lanes[index], lane);
                self.by_model.remove(&old.model);
                index
            }
            None => {
                self.lanes.push(lane);
                self.lanes.len() - 1
            }
        };
        self.by_model.insert(model.clone(), index);
        index
    }

    /// Made-up names go first, so that a flood of them can't wipe a real model's counts.
    fn spare_lane(&self) -> Option<usize> {
        if self.lanes.len() < MOST_LANES {
            return None;
        }
        let idle = self.lanes.iter().enumerate().filter(|(index, lane)| {
            lane.whole.meter.in_flight() == 0 && !self.waiting.has_line(*index)
        });
        idle.min_by_key(|(_, lane)| (lane.proven, lane.last_used)).map(|(index, _)| index)
    }
}
