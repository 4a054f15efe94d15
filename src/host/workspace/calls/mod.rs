//! The cage's system calls, as the supervisor reads them.

mod caller;
mod dial;
mod request;

pub use caller::Caller;
pub use dial::Dial;
pub use request::{Attribute, Named, New, Request, Subject, TimeForm};

#[cfg(test)]
mod fuzz;
