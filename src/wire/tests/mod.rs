//! Conformance tests: what keyweir writes is judged by readers that share no code with it.

mod formats;
mod kit;

mod agents;
mod bedrock_replies;
mod bedrock_requests;
mod corpus;
mod gemini_replies;
mod gemini_requests;
mod responses;
