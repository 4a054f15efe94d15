//! Taking one side's part out of a text file that both the agent and the owner changed.

use std::fs::File;

use similar::TextMerge;

use super::files::contents;
use super::node::Node;
use super::pack::in_memory;
use super::store::Store;

const SIZE_LIMIT: u64 = 4 << 20;

/// `theirs` grew out of `base`. Returns what it would be had it grown out of `ours`, saved in the
/// store, if the two differ from `base` in separate places. `content` is that of `theirs`.
pub fn rebase(
    store: &Store,
    base: &Node,
    ours: &Node,
    theirs: &Node,
    content: File,
) -> Option<Node> {
    let text = |file: File| {
        let text = String::from_utf8(contents(file, SIZE_LIMIT)?).ok();
        text.filter(|text| !text.contains('\0'))
    };
    let saved = |node| text(store.open(node).ok()?);
    let (base_text, our_text, their_text) = (saved(base)?, saved(ours)?, text(content)?);
    let merge = TextMerge::from_lines(&base_text, &our_text, &their_text);
    let merged = (!merge.is_conflicted()).then(|| merge.to_string())?;
    let size = merged.len() as u64;
    Some(Node {
        body: store.keep(&in_memory(merged.as_bytes()).ok()?, size).ok()?,
        mode: if theirs.mode == base.mode {
            ours.mode
        } else {
            theirs.mode
        },
        hard_linked: false,
        bytes: size,
        ..theirs.clone()
    })
}
