//! How much of one file's text another has, and which deletions that shows to be moves.

use std::collections::HashMap;

use super::Facts;
use crate::host::workspace::settle::record::{Area, Change};

const LARGEST: u64 = 4 << 20;
/// The search for moves stops after so much work, and the other deletions need their yes.
const WORK_LIMIT: u64 = 256 << 20;
/// What opening two files costs, as bytes to read.
const OPENING: u64 = 8 << 10;

/// Bytes in words. Words outlast a formatter, a change of line endings and a reordering, but not an
/// overwrite.
pub struct Overlap {
    pub old: u64,
    pub shared: u64,
    new: u64,
}

impl Overlap {
    pub fn of(old: &[u8], new: &[u8]) -> Self {
        let bytes = |text| words(text).map(|word| word.len() as u64).sum();
        let mut left: HashMap<_, u64> = HashMap::new();
        words(new).for_each(|word| *left.entry(word).or_default() += 1);
        let mut shared = 0;
        for word in words(old) {
            if let Some(count @ 1..) = left.get_mut(word) {
                *count -= 1;
                shared += word.len() as u64;
            }
        }
        Self {
            old: bytes(old),
            shared,
            new: bytes(new),
        }
    }

    /// Nine tenths of the old text, and they are at least half of the new.
    fn is_same_text(&self) -> bool {
        self.shared > 0 && self.shared * 10 >= self.old * 9 && self.shared * 2 >= self.new
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
}

/// Takes from `lost` the files that were moved to one of the `arrived` and also edited. Returns
/// each as the place left and the new one.
pub fn edited_moves(
    changes: &[Change],
    facts: &Facts,
    lost: &mut Vec<usize>,
    mut arrived: Vec<usize>,
) -> Vec<(usize, usize)> {
    arrived.retain(|at| changes[*at].before.is_none() && changes[*at].hold.is_none());
    arrived.sort_unstable();
    let (mut moves, mut taken, mut work) = (Vec::new(), vec![false; changes.len()], 0);
    // Most moves keep the name, so the work goes to those first.
    for by_name in [true, false] {
        let key = |at: usize| changes[at].path.file_name().filter(|_| by_name);
        let mut candidates: HashMap<_, Vec<_>> = HashMap::new();
        for &at in &arrived {
            candidates.entry(key(at)).or_default().push(at);
        }
        lost.retain(|&from| {
            for &to in candidates.get(&key(from)).into_iter().flatten() {
                work += 16;
                if work > WORK_LIMIT {
                    break;
                }
                if !taken[to] && is_move(&changes[from], &changes[to], facts, &mut work) {
                    taken[to] = true;
                    moves.push((from, to));
                    return false;
                }
            }
            true
        });
    }
    moves
}

fn is_move(from: &Change, to: &Change, facts: &Facts, work: &mut u64) -> bool {
    let (Some(old), None, Some(new)) = (&from.before, &from.after, &to.after) else {
        return false;
    };
    let is_near = (old.size() / 2..=old.size().saturating_mul(3)).contains(&new.size());
    if !is_near || from.area != Area::Ordinary || from.secret {
        return false;
    }
    *work += OPENING + old.size().min(LARGEST) + new.size().min(LARGEST);
    let read = |node| facts.store.bytes(node, LARGEST);
    let texts = read(old).zip(read(new));
    texts.is_some_and(|(old, new)| Overlap::of(&old, &new).is_same_text())
}
