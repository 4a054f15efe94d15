//! The one target of `cargo fuzz`. `FUZZ_TARGET` chooses the parser; `scripts/fuzz` goes through them all.
#![no_main]

libfuzzer_sys::fuzz_target!(init: blindado::fuzz::start(), |input: &[u8]| blindado::fuzz::feed(input));
