//! Tests of the real binary, over real sockets, with one file for each topic.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "this is how a test fails"
)]

mod access;
mod admin;
mod alerts;
mod batches;
mod bedrock;
mod capture;
mod chaos;
mod choosing;
mod conversations;
mod corpus;
mod deploy;
mod failover;
mod fairness;
mod fitting;
mod fleet;
mod hints;
mod keys;
mod layers;
mod learning;
mod ledger;
mod limits;
mod media;
mod models;
mod moving;
mod operator;
mod pacing;
mod presets;
mod prices;
mod reasoning;
mod relay;
mod reload;
mod restart;
mod resume;
mod routes;
mod search;
mod secrets;
mod startup;
mod stored;
mod streams;
mod support;
mod teams;
