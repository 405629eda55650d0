//! Stored responses, which later requests refer to by their ids.
