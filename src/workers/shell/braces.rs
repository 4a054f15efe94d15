//! Brace expansion: `a{b,c}` is `ab` and `ac`.

use super::value::UNKNOWN;

/// The most steps and the longest word; past either, what is left stands for any text.
const STEP_LIMIT: usize = 256;
const LENGTH_LIMIT: usize = 4096;

pub fn expand_braces(word: &str) -> Vec<String> {
    let (mut done, mut waiting, mut made) = (Vec::new(), vec![word.to_owned()], 0);
    while let Some(word) = waiting.pop() {
        let Some((before, choices, after)) = innermost(&word) else {
            done.push(word);
            continue;
        };
        made += choices.matches(',').count() + 1;
        if made > STEP_LIMIT || word.len() > LENGTH_LIMIT {
            done.push(format!("{}{UNKNOWN}", word.split('{').next().unwrap_or("")));
        } else if choices.contains(',') {
            let choose = |choice| format!("{before}{choice}{after}");
            waiting.extend(choices.rsplit(',').map(choose));
        } else {
            // A range: its first member stands for the others.
            let first = choices.split("..").next().unwrap_or("");
            waiting.push(format!("{before}{first}{after}"));
        }
    }
    done
}

fn innermost(word: &str) -> Option<(&str, &str, &str)> {
    let mut open = None;
    for (at, brace) in word.match_indices(['{', '}']) {
        if brace == "{" {
            open = Some(at);
        } else if let Some(open) = open.take() {
            let choices = &word[open + 1..at];
            if choices.contains(',') || choices.contains("..") {
                return Some((&word[..open], choices, &word[at + 1..]));
            }
        }
    }
    None
}
