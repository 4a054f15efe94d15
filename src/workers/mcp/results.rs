//! Puts what a tool returns inside a boundary, as outside data.

use super::json::Object;
use crate::base::marking;

pub struct Marker<'a> {
    pub origin: String,
    /// Give `structuredContent` as marked text, for a client that would show it to its model bare.
    pub text_only: bool,
    /// Is called with each text, before that is marked.
    pub inspect: &'a dyn Fn(&str),
}

impl Marker<'_> {
    /// Marks the `result` or `error` in a response or in a task's status.
    pub fn outcome(&self, holder: &mut Object) {
        holder.edit("error", |error| self.mark(error, "message"));
        holder.edit("result", |result| self.result(result));
    }

    fn result(&self, result: &mut Object) {
        if let Some(structured) = result.raw("structuredContent").map(ToString::to_string) {
            (self.inspect)(&structured);
            if self.text_only {
                as_text(result, structured);
            }
        }
        if result.raw("content").is_some() {
            // Blocks that cannot be read here must not reach a more lenient client unmarked.
            let mut blocks: Vec<Object> = result.get("content").unwrap_or_default();
            for block in &mut blocks {
                self.mark(block, "text");
                block.edit("resource", |resource| self.mark(resource, "text"));
            }
            result.set("content", blocks);
        }
    }

    fn mark(&self, object: &mut Object, key: &str) {
        if let Some(text) = object.text(key) {
            (self.inspect)(&text);
            object.set(key, marking::boundary(&text, &self.origin));
        }
    }
}

/// Servers should repeat structured content in a text block; where one does not, it is added.
fn as_text(result: &mut Object, structured: String) {
    let parse = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
    let value = parse(&structured);
    let mut blocks: Vec<Object> = result.get("content").unwrap_or_default();
    let repeats = |text: String| {
        let sole = value.as_ref().and_then(|value| value.as_object());
        let sole = sole.filter(|object| object.len() == 1);
        parse(&text) == value || sole.is_some_and(|object| object.values().all(|v| *v == text))
    };
    if !blocks.iter().filter_map(|b| b.text("text")).any(repeats) {
        let mut block = Object::default();
        block.set("type", "text");
        block.set("text", structured);
        blocks.push(block);
    }
    result.remove("structuredContent");
    result.set("content", blocks);
}
