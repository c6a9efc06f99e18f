//! What a review leaves alone, and what it keeps others from changing.

use super::*;

/// The text of each value that may not change.
fn fixed(schema: Schema, sent: &Json) -> Vec<Json> {
    let body = sent.to_string();
    let parse = |part: &Fixed| serde_json::from_str(&body[part.range()]).unwrap();
    reviewed(schema, &[], &body)
        .unwrap()
        .fixed
        .iter()
        .map(parse)
        .collect()
}

#[test]
fn a_clients_own_data_may_look_like_anything() {
    let bait = json!({
        "type": "image", "source": { "type": "url", "url": URL }, "image_url": URL, "fileData": { "fileUri": URL },
        "tools": [{ "type": "web_search" }], "mcp_servers": [], "signature": "s", "Type": 1, "größe": [[{}]],
    });
    let anthropic = json!({
        "tools": [{ "name": "t", "input_schema": bait }, { "type": "bash_20250124" }],
        "mcp_servers": null,
        "messages": [{ "content": URL }, { "content": [
            { "type": "tool_use", "input": bait },
            { "type": "tool_result", "content": bait.to_string() },
            { "type": "search_result", "source": URL, "content": [{ "type": "text", "text": URL }] },
            { "type": "document", "source": { "type": "text", "data": URL } },
            { "type": "image", "source": { "type": "file", "file_id": "file_1" } },
        ] }],
    });
    let responses = json!({
        "tools": [{ "type": "function", "parameters": bait }, { "type": "shell", "environment": { "type": "local" } }],
        "text": { "format": bait },
        "input": [
            { "type": "tool_search_call", "arguments": bait },
            { "type": "function_call_output", "output": bait.to_string() },
            { "type": "web_search_call", "action": { "type": "open_page", "url": URL } },
            { "content": [{ "type": "output_text", "text": "", "annotations": [{ "url": URL }] }] },
        ],
    });
    let gemini = json!({
        "tools": [{ "functionDeclarations": [{ "parametersJsonSchema": bait }] }],
        "contents": [{ "parts": [{ "functionCall": { "args": bait } }, { "functionResponse": { "response": bait } }] }],
    });
    for (schema, sent) in [
        (Schema::Messages, anthropic),
        (Schema::Responses, responses),
        (Schema::Contents, gemini),
        (Schema::Prompt, json!({ "input": [[1, 2], [3]] })),
    ] {
        assert_untouched(schema, &sent);
        assert_eq!(fixed(schema, &sent), [] as [Json; 0]);
    }
}

#[test]
fn signed_blocks_and_attachments_are_fixed() {
    let thinking = json!({ "type": "thinking", "thinking": "t", "signature": "s" });
    let hidden = json!({ "type": "redacted_thinking", "data": "d" });
    let image = json!({ "type": "image", "source": { "type": "base64", "data": "QQ==" } });
    let unsigned = json!({ "type": "thinking", "thinking": "t", "signature": "" });
    let sent = json!({ "messages": [{ "content": [thinking, hidden, image, unsigned] }] });
    assert_eq!(
        fixed(Schema::Messages, &sent),
        [thinking, hidden, json!("d"), json!("QQ==")]
    );

    let reasoning = json!({ "type": "reasoning", "summary": [], "encrypted_content": "e" });
    let parts = json!([{ "image_url": "data:image/png;base64,QQ==" }, { "file_data": "Qg==" }]);
    let sent = json!({ "input": [reasoning, { "content": parts }] });
    assert_eq!(
        fixed(Schema::Responses, &sent),
        [reasoning, parts[0]["image_url"].clone(), json!("Qg==")]
    );

    let call = json!({ "functionCall": {}, "thought_signature": "s" });
    let unsigned =
        json!({ "functionCall": {}, "thoughtSignature": "skip_thought_signature_validator" });
    let sent = json!({ "contents": [{ "parts": [call, unsigned, { "inlineData": { "data": "QQ==" } }] }] });
    assert_eq!(fixed(Schema::Contents, &sent), [call, json!("QQ==")]);
}
