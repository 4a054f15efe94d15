//! A scripted model in the dialects of OpenAI and Google. Each plays one step a turn, and then
//! says "done".

use serde_json::{Value, json};

use crate::support::{Model, Request, respond};

/// None if the request is not one to a model.
pub fn answer(script: &[Value], request: &Request) -> Option<Vec<u8>> {
    let body: Value = serde_json::from_slice(&request.body).ok()?;
    let path = request.path.split('?').next()?;
    Some(match path.rsplit(['/', ':']).next()? {
        "messages" => messages(script, request, body),
        "responses" => responses(script, &body),
        "completions" => chat(script, &body),
        "generateContent" => json_reply(200, gemini(script, &body)),
        "streamGenerateContent" => stream(&[gemini(script, &body)]),
        _ => return None,
    })
}

pub fn json_reply(status: u16, body: Value) -> Vec<u8> {
    respond(status, "application/json", body.to_string())
}

fn stream(events: &[Value]) -> Vec<u8> {
    let frames = events.iter().map(|event| format!("data: {event}\n\n"));
    respond(200, "text/event-stream", frames.collect::<String>())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `Model` plays only to a client with tools, and aider's examples would count as turns.
fn messages(script: &[Value], request: &Request, mut body: Value) -> Vec<u8> {
    if script.first().is_some_and(|step| step["type"] == "text") {
        (body["tools"], body["messages"]) = (json!([{}]), json!([]));
    }
    let body = body.to_string().into_bytes();
    Model::answer(
        script,
        &Request {
            body,
            ..request.clone()
        },
    )
}

/// A step whose input is a string calls a free-form tool.
fn responses(script: &[Value], body: &Value) -> Vec<u8> {
    let is_call = |item: &&Value| item["type"].as_str().is_some_and(|t| t.ends_with("_call"));
    let turn = items(&body["input"]).filter(is_call).count();
    let has_tools = body.to_string().contains("\"tools\":[{");
    let id = format!("item_{turn}");
    let item = match script.get(turn).filter(|_| has_tools) {
        Some(step) if step["input"].is_string() => json!({"type": "custom_tool_call", "id": id,
            "call_id": id, "name": step["name"], "input": step["input"], "status": "completed"}),
        Some(step) => {
            json!({"type": "function_call", "id": id, "call_id": id, "name": step["name"],
            "namespace": step["namespace"], "arguments": step["input"].to_string(), "status": "completed"})
        }
        None => json!({"type": "message", "id": id, "role": "assistant",
            "content": [{"type": "output_text", "text": "done"}]}),
    };
    let mut events =
        vec![json!({"type": "response.output_item.added", "output_index": 0, "item": item})];
    if item["type"] == "message" {
        events.push(json!({"type": "response.output_text.delta", "item_id": id, "delta": "done"}));
    }
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    events.extend([
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]);
    stream(&events)
}

fn chat(script: &[Value], body: &Value) -> Vec<u8> {
    let is_call = |message: &&Value| message["tool_calls"].is_array();
    let turn = items(&body["messages"]).filter(is_call).count();
    let (message, stop) = match script.get(turn) {
        Some(step) if step["type"] == "text" => (
            json!({"role": "assistant", "content": step["text"]}),
            "stop",
        ),
        Some(step) if body["tools"].is_array() => {
            let function = json!({"name": step["name"], "arguments": step["input"].to_string()});
            let call = json!({"index": 0, "id": format!("call_{turn}"), "type": "function", "function": function});
            (
                json!({"role": "assistant", "tool_calls": [call]}),
                "tool_calls",
            )
        }
        _ => (json!({"role": "assistant", "content": "done"}), "stop"),
    };
    let reply = |choice: Value| json!({"id": "chat", "created": 1, "model": body["model"], "choices": [choice]});
    if body["stream"] != true {
        return json_reply(
            200,
            reply(json!({"index": 0, "message": message, "finish_reason": stop})),
        );
    }
    stream(&[
        reply(json!({"index": 0, "delta": message})),
        reply(json!({"index": 0, "delta": {}, "finish_reason": stop})),
    ])
}

/// Code Assist, which a Google login uses, wraps both the request and the response.
fn gemini(script: &[Value], body: &Value) -> Value {
    if let Some(request) = body.get("request") {
        return json!({"response": gemini(script, request)});
    }
    let parts = items(&body["contents"]).flat_map(|content| items(&content["parts"]));
    let turn = parts
        .filter(|part| part["functionCall"].is_object())
        .count();
    let part = match script.get(turn) {
        Some(step) if step["type"] == "text" => json!({"text": step["text"]}),
        Some(step) if body["tools"].is_array() => {
            json!({"functionCall": {"name": step["name"], "args": step["input"]}})
        }
        _ => json!({"text": "done"}),
    };
    json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}})
}
