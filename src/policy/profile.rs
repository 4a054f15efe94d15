//! The names of the built-in profiles.

pub const DEFAULT: &str = "escritor";
/// The built-in profiles, strictest first.
pub const BUILT_IN: [&str; 3] = ["lector", "escritor", "publicador"];

/// The profile's own name, for one of its other names.
pub fn canonical(name: &str) -> &str {
    match name {
        "leitor" | "reader" => "lector",
        "writer" => "escritor",
        "publisher" => "publicador",
        other => other,
    }
}
