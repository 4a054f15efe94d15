//! Starting the confined workers, and answering them. Whatever one says is checked as if it had been taken over.

mod answer;
mod helper;
mod serve;

pub use answer::{Answer, Reply, hand_over};
pub use helper::{HOOK, INDEX, dismiss_helpers};
pub use serve::{decode, serve};
