//! What is sent to other tools: traces and alerts.
