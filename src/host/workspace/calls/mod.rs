//! The cage's system calls, as the supervisor reads them.

mod caller;
mod request;

pub use caller::Caller;
pub use request::{Attribute, Named, New, Request, Subject, TimeForm};
