//! Finding requests, and totals over any period.
