//! The only `unsafe` code: small safe wrappers of system calls.
