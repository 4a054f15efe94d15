//! `blindado plan`, as a user runs it.

mod executor;
mod planner;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};

fn write(file: &str, text: &str) -> Value {
    json!({"action": "write_file", "file": file, "text": text})
}
