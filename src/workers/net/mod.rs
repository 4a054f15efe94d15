//! Connections to outside servers.

pub mod address;
pub mod company;
pub mod connector;
pub mod origin;
pub mod roots;
