//! Mutated system calls, whose addresses lead into this process's own memory.

use super::request::{Request, Subject};
use super::{Caller, Named};
use crate::sys::notify::Call;

#[cfg_attr(not(fuzzing), test)]
fn fuzz_file_calls() {
    let sample = |number: libc::c_long, arguments: [i16; 6]| {
        let words = [number as i16]
            .into_iter()
            .chain(arguments)
            .flat_map(i16::to_le_bytes);
        Vec::from_iter(words.chain(*b"a/../b\0/proc/self/fd/0\0"))
    };
    let samples = [
        sample(libc::SYS_openat, [-100, 0, 0o101, 0o644, 0, 0]),
        sample(libc::SYS_renameat2, [-100, 0, -100, 7, 1, 0]),
        sample(libc::SYS_linkat, [0, 7, -100, 0, 0x400, 0]),
    ];
    crate::base::fuzz::bytes(3000, &samples, |bytes| {
        let Some((words, memory)) = bytes.split_first_chunk::<14>() else {
            return false;
        };
        let word = |at: usize| i64::from(i16::from_le_bytes([words[2 * at], words[2 * at + 1]]));
        let call = Call::made_up(
            word(0),
            std::array::from_fn(|at| word(at + 1).cast_unsigned()),
        );
        let paths = match Request::of(&call) {
            None => return false,
            Some(
                Request::Open { at, .. } | Request::Make { at, .. } | Request::Remove { at, .. },
            ) => vec![at],
            Some(
                Request::Rename { from, to, .. }
                | Request::Link {
                    from: Subject::Path(from, _),
                    to,
                },
            ) => vec![from, to],
            Some(
                Request::Set {
                    subject: Subject::Path(at, _),
                    ..
                }
                | Request::Access {
                    subject: Subject::Path(at, _),
                    ..
                },
            ) => vec![at],
            Some(_) => Vec::new(),
        };
        for named in paths {
            let address = (memory.as_ptr().addr() as u64).wrapping_add(named.address);
            if let Ok(path) = (Caller {
                thread: call.thread,
            })
            .path(Named { address, ..named })
            {
                assert!(path.is_absolute() && !path.as_os_str().as_encoded_bytes().contains(&0));
            }
        }
        true
    });
}
crate::base::fuzz::target!(fuzz_file_calls);
