//! Moving in from another gateway, or into a cluster.
