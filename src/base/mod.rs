//! Plumbing that any process may use: paths, text, tokens and folders.

pub mod as_text;
pub mod atomic;
pub mod dirs;
pub mod erase;
pub mod folder;
#[cfg(test)]
pub mod fuzz;
pub mod git_config;
pub mod handles;
pub mod invisible;
pub mod json;
pub mod links;
pub mod marking;
pub mod once;
pub mod os_path;
pub mod os_paths;
pub mod stream;
pub mod text;
pub mod token;
