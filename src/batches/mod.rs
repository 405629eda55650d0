//! The Batch API: files of requests that the gateway works through by itself.
