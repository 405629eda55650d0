//! Moving in from another gateway, or into a cluster.

mod containers;
mod key_proxy;
mod litellm;
