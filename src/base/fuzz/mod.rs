//! Seeded mutation of valid inputs, for the tests named `fuzz_*`. Under `cargo fuzz`, libFuzzer feeds them instead.

#[cfg(fuzzing)]
pub mod guided;
mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use mutate::Mutator;

/// Offers one of those tests to `cargo fuzz`.
macro_rules! target {
    ($test:ident) => {
        #[cfg(fuzzing)]
        inventory::submit! { $crate::base::fuzz::guided::Target(stringify!($test), $test) }
    };
}
pub(crate) use target;

/// How many accepted inputs are kept, beside the samples, to be mutated further.
const POOL: usize = 256;

/// Gives `check` the samples, and then `cases` mutations of them.
///
/// `check` asserts what must hold for any input, and returns whether the parser accepted this one.
/// Every sample must be accepted, and some mutations too, or the test would reach nothing.
pub fn bytes(cases: usize, samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool) {
    #[cfg(fuzzing)]
    return guided::serve(samples, check);
    let seed = std::env::var("FUZZ_SEED").map_or(1, |seed| seed.parse().expect("FUZZ_SEED"));
    let accepts = |input: &[u8]| {
        let accepted = catch_unwind(AssertUnwindSafe(|| check(input)));
        accepted.unwrap_or_else(|_| panic!("FUZZ_SEED={seed}: b\"{}\"", input.escape_ascii()))
    };
    let mut pool = Vec::from_iter(samples.iter().map(|sample| sample.as_ref().to_vec()));
    for sample in &pool {
        assert!(accepts(sample), "refused: {}", sample.escape_ascii());
    }

    let (mut mutator, mut accepted) = (Mutator::new(seed), 0);
    for tried in 0..cases {
        let parents = [samples.len(), pool.len()][tried % 2];
        let input = mutator.child_of(&pool[..parents]);
        if accepts(&input) {
            match pool.get_mut(samples.len() + accepted % POOL) {
                Some(oldest) => *oldest = input,
                None => pool.push(input),
            }
            accepted += 1;
        }
    }
    assert!(accepted > 0, "no mutation was accepted");
}

/// As [`bytes`], for a parser of text.
pub fn text(cases: usize, samples: &[impl AsRef<[u8]>], check: impl Fn(&str) -> bool) {
    bytes(cases, samples, |input| {
        check(&String::from_utf8_lossy(input))
    });
}

/// What a script prints in a scratch repository with one commit.
pub fn in_repository(top: &Path, script: &str) -> Vec<u8> {
    let start = "git init -q; mkdir -p a/b; : >a/b/c; : >a/b/d; : >e; git add .; \
                 git -c user.name=A -c user.email=a@example.com commit -qm start --allow-empty";
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{start}; {script}")]);
    let output = shell.current_dir(top).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
#[should_panic(expected = "FUZZ_SEED=")]
fn a_planted_fault_is_found() {
    text(2000, &["key=value"], |line| {
        line.find('=').is_some_and(|at| !line[at + 2..].is_empty())
    });
}
