//! Conformance tests: what keyweir writes is judged by readers that share no code with it.

mod formats;
mod kit;

mod corpus;
mod responses;
