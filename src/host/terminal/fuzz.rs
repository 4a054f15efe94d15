//! Mutated terminal output.

use super::filter::Filter;

fn filtered(input: &[u8], size: usize) -> Vec<u8> {
    let (mut filter, mut output) = (Filter::default(), Vec::new());
    (input.chunks(size)).for_each(|piece| filter.pass(piece, &mut output));
    assert!(filter.modes.reset().len() < 4096);
    output
}

#[cfg_attr(not(fuzzing), test)]
fn fuzz_terminal_output() {
    let samples = [
        "\x1b[1;31mañó\x1b[?1049;2004h\x1b(B\x1b]0;title\x07\x1b]8;;x\x1b\\\x1b[>1u\x1b]11;?\x07",
        "a\x1b]52;c;aGk=\x07\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\\x1b_Gt=f\x1b\\\x1b[21t\x1b[5i\x18",
    ];
    crate::base::fuzz::bytes(3000, &samples, |bytes| {
        let once = filtered(bytes, usize::MAX);
        assert_eq!(filtered(bytes, 1), once);
        assert_eq!(filtered(&once, 7), once);
        let shown = String::from_utf8(once).unwrap();
        let acts = ["\x1b]52", "\x1bP", "\x1b_", "\x1b[21t", "\x1b[5i", "\x18"];
        assert!(!acts.iter().any(|act| shown.contains(act)));
        assert!(!shown.contains(|c| ('\u{7f}'..='\u{9f}').contains(&c)));
        !shown.is_empty()
    });
}
crate::base::fuzz::target!(fuzz_terminal_output);
