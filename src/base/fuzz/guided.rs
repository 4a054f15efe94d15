//! Joins libFuzzer to a test, which runs on a thread of its own and is handed each input.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

pub struct Target(pub &'static str, pub fn());
inventory::collect!(Target);

type Ends<S, R> = OnceLock<Mutex<(SyncSender<S>, Receiver<R>)>>;
static FUZZERS: Ends<Vec<u8>, ()> = OnceLock::new();
static TESTS: Ends<(), Vec<u8>> = OnceLock::new();
/// How many of the test's parsers come before the one that is wanted.
static SKIPPED: Mutex<usize> = Mutex::new(0);

/// Starts the test that `FUZZ_TARGET` names, as `NAME` or `NAME:PART`. Without one, lists them all and exits.
pub fn start() {
    let Ok(wanted) = std::env::var("FUZZ_TARGET") else {
        inventory::iter::<Target>().for_each(|target| println!("{}", target.0));
        std::process::exit(0);
    };
    let (name, part) = wanted.split_once(':').unwrap_or((&wanted, "0"));
    *SKIPPED.lock().unwrap() = part.parse().unwrap();
    let test = inventory::iter::<Target>()
        .find(|target| target.0 == name)
        .expect("no such test")
        .1;
    let ((inputs, for_test), (done, for_fuzzer)) = (sync_channel(1), sync_channel(1));
    TESTS.get_or_init(|| (done, for_test).into());
    let run = move || {
        test();
        // The test has no such part.
        std::process::exit(3);
    };
    std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(run)
        .unwrap();
    for_fuzzer.recv().unwrap();
    FUZZERS.get_or_init(|| (inputs, for_fuzzer).into());
}

pub fn feed(input: &[u8]) {
    let (inputs, done) = &*FUZZERS.get().unwrap().lock().unwrap();
    inputs.send(input.into()).unwrap();
    done.recv().unwrap();
}

/// Puts the samples into the folder `FUZZ_CORPUS`, and then checks inputs for ever.
pub(super) fn serve(samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool) {
    let mut skipped = SKIPPED.lock().unwrap();
    if let Some(left) = skipped.checked_sub(1) {
        return *skipped = left;
    }
    let corpus = std::env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS");
    for (number, sample) in samples.iter().enumerate() {
        std::fs::write(format!("{corpus}/sample-{number}"), sample).unwrap();
    }
    let (done, inputs) = &*TESTS.get().unwrap().lock().unwrap();
    loop {
        done.send(()).unwrap();
        check(&inputs.recv().unwrap());
    }
}
