//! What Messages and Converse have in common, since both were made to carry Claude.

mod blocks;
mod thinking;
mod turns;

pub use blocks::OpenBlocks;
pub use thinking::*;
pub use turns::*;
