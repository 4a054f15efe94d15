//! Preparing the proxy.

pub mod trust_store;
