//! Teams, and a key's life.
