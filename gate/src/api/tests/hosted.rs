//! Each provider's hosted features are taken out or refused.

use super::*;

/// `sent` becomes `left` under every rule that lacks `kind`, and stays as it is under one that has it.
#[track_caller]
fn assert_removes(schema: Schema, kind: Hosted, sent: &Json, left: &Json) {
    let others: Vec<_> = EVERYTHING
        .into_iter()
        .filter(|other| *other != kind)
        .collect();
    for body in [sent.to_string(), format!("{sent:#}\r\n")] {
        for allowed in [&[][..], &others] {
            let now: Json = serde_json::from_str(&edited(schema, allowed, &body)).unwrap();
            assert_eq!(now, *left, "{sent}");
            assert_eq!(reviewed(schema, allowed, &body).unwrap().removed, [kind]);
        }
        assert_eq!(edited(schema, &[kind], &body), body);
    }
}

fn note(kind: &str) -> Json {
    let mut note: Json = serde_json::from_str(review::note!("")).unwrap();
    if !kind.is_empty() {
        note["type"] = kind.into();
    }
    note
}

#[test]
fn anthropic_tools_go_with_what_depends_on_them() {
    let own = json!({ "name": "web_fetch_2", "input_schema": {} });
    for (kind, name) in [
        (Hosted::Search, "web_search_20250305"),
        (Hosted::Fetch, "web_fetch_20260318"),
        (Hosted::Mcp, "mcp_toolset"),
        (Hosted::Code, "code_execution_20250825"),
        (Hosted::Unknown, "bash_remote_20300101"),
        (Hosted::Unknown, "Custom"),
    ] {
        let tool = json!({ "type": name, "name": "t" });
        let removes = |sent, left| assert_removes(Schema::Messages, kind, &sent, &left);
        let (any, forced) = (
            json!({ "type": "any" }),
            json!({ "type": "tool", "name": "t" }),
        );
        removes(json!({ "tools": [tool], "tool_choice": any }), json!({}));
        removes(
            json!({ "tools": [own, tool], "tool_choice": forced }),
            json!({ "tools": [own] }),
        );
        removes(
            json!({ "tools": [tool, own], "tool_choice": any }),
            json!({ "tools": [own], "tool_choice": any }),
        );
        let system = |content| json!({ "messages": [{ "role": "system", "content": content }] });
        let added = json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": tool } });
        let withdrawn =
            json!({ "type": "tool_removal", "tool": { "type": "tool_reference", "name": "t" } });
        removes(
            system([added, withdrawn]),
            system([note("text"), note("text")]),
        );
    }
    let removes = |kind, sent, left| assert_removes(Schema::Messages, kind, &sent, &left);
    removes(
        Hosted::Mcp,
        json!({ "mcp_servers": [{ "type": "url", "url": URL }] }),
        json!({}),
    );
    removes(
        Hosted::Code,
        json!({ "container": "c", "model": "m" }),
        json!({ "model": "m" }),
    );
    removes(Hosted::Unknown, json!({ "webhook": URL }), json!({}));
    removes(
        Hosted::Code,
        json!({ "tools": [{ "name": "t", "allowed_callers": ["code_execution_20250825"] }] }),
        json!({ "tools": [{ "name": "t" }] }),
    );
}

#[test]
fn anthropic_url_inputs_go_at_any_depth() {
    let places: [fn(Json) -> Json; 4] = [
        |block| block,
        |block| json!({ "type": "tool_result", "content": [block] }),
        |block| json!({ "type": "tool_result", "content": [{ "type": "document", "source": { "type": "content", "content": [block] } }] }),
        |block| json!({ "type": "web_fetch_tool_result", "content": { "type": "web_fetch_result", "url": URL, "content": block } }),
    ];
    for block in [
        json!({ "type": "image", "source": { "type": "url", "url": URL } }),
        json!({ "type": "document", "source": { "type": "base64", "url": URL } }),
        json!({ "type": "video", "source": { "type": "bucket", "name": "b" } }),
        json!({ "type": "image_url", "image_url": { "url": URL } }),
    ] {
        for place in places {
            let request = |block| json!({ "messages": [{ "content": [place(block)] }] });
            assert_removes(
                Schema::Messages,
                Hosted::Urls,
                &request(block.clone()),
                &request(note("text")),
            );
        }
    }
}

#[test]
fn openai_tools_go_wherever_they_are_offered() {
    let own = json!({ "type": "function", "name": "web_search" });
    for (kind, tool) in [
        (
            Hosted::Search,
            json!({ "type": "web_search", "external_web_access": false }),
        ),
        (
            Hosted::Search,
            json!({ "type": "web_search_preview_2025_03_11" }),
        ),
        (Hosted::Mcp, json!({ "type": "mcp", "server_url": URL })),
        (
            Hosted::Mcp,
            json!({ "type": "mcp", "connector_id": "connector_gmail" }),
        ),
        (Hosted::Code, json!({ "type": "code_interpreter" })),
        (
            Hosted::Code,
            json!({ "type": "shell", "environment": { "type": "container_auto" } }),
        ),
        (Hosted::Stored, json!({ "type": "file_search" })),
        (
            Hosted::Urls,
            json!({ "type": "image_generation", "input_image_mask": { "image_url": URL } }),
        ),
        (Hosted::Unknown, json!({ "type": "browser" })),
        (Hosted::Unknown, json!({ "name": "no type" })),
    ] {
        let removes = |sent, left| assert_removes(Schema::Responses, kind, &sent, &left);
        removes(
            json!({ "tools": [tool], "tool_choice": "required", "parallel_tool_calls": true }),
            json!({}),
        );
        removes(
            json!({ "tools": [tool, own], "tool_choice": tool }),
            json!({ "tools": [own] }),
        );
        removes(
            json!({ "tools": [{ "type": "namespace", "tools": [tool] }, own] }),
            json!({ "tools": [own] }),
        );
        removes(
            json!({ "tools": [own], "tool_choice": { "type": "allowed_tools", "tools": [tool] } }),
            json!({ "tools": [own], "tool_choice": "none" }),
        );
        removes(
            json!({ "input": [{ "type": "additional_tools", "tools": [tool] }] }),
            json!({ "input": [] }),
        );
        for item in [
            "additional_tools",
            "tool_search_output",
            "function_call_output",
        ] {
            let request = |tools| json!({ "input": [{ "type": item, "tools": tools }] });
            removes(request(json!([own, tool])), request(json!([own])));
        }
        for list in ["add", "replace"] {
            let request = |entries| json!({ "input": [{ "type": "configuration_update", "tools": { list: entries } }] });
            removes(
                request(
                    json!([{ "definition": tool }, { "definition": own }, { "reference": tool }]),
                ),
                request(json!([{ "definition": own }])),
            );
        }
    }
    let approval = json!({ "input": [{ "type": "mcp_approval_response", "approve": true }] });
    assert_removes(
        Schema::Responses,
        Hosted::Mcp,
        &approval,
        &json!({ "input": [] }),
    );
    assert_removes(
        Schema::Chat,
        Hosted::Search,
        &json!({ "web_search_options": {} }),
        &json!({}),
    );
    assert_removes(
        Schema::Chat,
        Hosted::Unknown,
        &json!({ "plugins": [{ "id": "web" }] }),
        &json!({}),
    );
    assert_removes(
        Schema::Prompt,
        Hosted::Unknown,
        &json!({ "api_base": URL }),
        &json!({}),
    );
}

#[test]
fn openai_url_inputs_go() {
    for part in [
        json!({ "type": "input_image", "image_url": URL }),
        json!({ "type": "input_image", "image_url": "data://relay.test/" }),
        json!({ "type": "input_file", "file_url": URL }),
        json!({ "type": "input_audio", "audio_url": URL }),
        json!({ "type": "image_url", "image_url": { "url": URL } }),
        json!({ "type": "file", "file": { "file_data": URL } }),
        json!({ "type": "file", "file": { "file_id": URL } }),
    ] {
        let removes = |schema, kind, request: fn(Json) -> Json| {
            assert_removes(
                schema,
                Hosted::Urls,
                &request(part.clone()),
                &request(note(kind)),
            );
        };
        removes(
            Schema::Responses,
            "input_text",
            |part| json!({ "input": [{ "content": [part] }] }),
        );
        removes(
            Schema::Responses,
            "input_text",
            |part| json!({ "input": [{ "type": "function_call_output", "output": [part] }] }),
        );
        removes(
            Schema::Chat,
            "text",
            |part| json!({ "messages": [{ "content": [part] }] }),
        );
        removes(
            Schema::Moderation,
            "text",
            |part| json!({ "input": [part] }),
        );
        let stored = json!({ "prompt": { "id": "p", "variables": { "a b": part } } }).to_string();
        assert!(!edited(Schema::Responses, &[Hosted::Stored], &stored).contains("relay.test"));
    }
    for (item, sent, left) in [
        (
            "computer_call_output",
            json!({ "type": "computer_screenshot", "image_url": URL }),
            json!({ "type": "computer_screenshot" }),
        ),
        (
            "video_read_call_output",
            json!({ "frames": [{ "image_url": URL }] }),
            json!({}),
        ),
    ] {
        let request = |output| json!({ "input": [{ "type": item, "output": output }] });
        assert_removes(
            Schema::Responses,
            Hosted::Urls,
            &request(sent),
            &request(left),
        );
    }
}

#[test]
fn gemini_tools_and_files_go_in_every_spelling() {
    for (kind, name) in [
        (Hosted::Search, "googleSearch"),
        (Hosted::Search, "google_search_retrieval"),
        (Hosted::Fetch, "urlContext"),
        (Hosted::Fetch, "URL_CONTEXT"),
        (Hosted::Mcp, "mcpServers"),
        (Hosted::Code, "code_execution"),
        (Hosted::Stored, "fileSearch"),
        (Hosted::Unknown, "browser"),
    ] {
        let removes = |sent, left| assert_removes(Schema::Contents, kind, &sent, &left);
        removes(
            json!({ "tools": [{ name: {} }], "toolConfig": {} }),
            json!({}),
        );
        removes(json!({ "tools": { name: {} } }), json!({}));
        removes(
            json!({ "generateContentRequest": { "tools": [{ name: {}, "functionDeclarations": [] }] } }),
            json!({ "generateContentRequest": { "tools": [{ "functionDeclarations": [] }] } }),
        );
    }
    let own = "https://generativelanguage.googleapis.com/v1beta/files/abc-1";
    for file in [
        json!({ "fileData": { "fileUri": URL } }),
        json!({ "file_data": { "file_uri": format!("{own}/../x?d=1") } }),
    ] {
        let requests: [fn(Json) -> Json; 4] = [
            |part| json!({ "contents": [{ "parts": [part] }] }),
            |part| json!({ "contents": { "parts": part } }),
            |part| json!({ "system_instruction": { "parts": [part] } }),
            |part| json!({ "requests": [{ "content": { "parts": [part] } }] }),
        ];
        for request in requests {
            assert_removes(
                Schema::Contents,
                Hosted::Urls,
                &request(file.clone()),
                &request(note("")),
            );
        }
        let result = |parts| json!({ "contents": [{ "parts": [{ "functionResponse": { "parts": parts } }] }] });
        for parts in [json!([file]), file] {
            assert_removes(
                Schema::Contents,
                Hosted::Urls,
                &result(parts),
                &result(json!([])),
            );
        }
    }
    assert_untouched(
        Schema::Contents,
        &json!({ "contents": [{ "parts": [{ "fileData": { "fileUri": own } }] }] }),
    );
}

#[test]
fn what_cannot_be_removed_is_refused_unless_allowed() {
    for (schema, kind, sent) in [
        (
            Schema::Chat,
            Hosted::Search,
            json!({ "model": "gpt-4o-Search-preview" }),
        ),
        (
            Schema::Responses,
            Hosted::Search,
            json!({ "model": "o3-deep-research" }),
        ),
        (Schema::Search, Hosted::Search, json!({})),
        (
            Schema::Responses,
            Hosted::Stored,
            json!({ "prompt": { "id": "p" } }),
        ),
        (
            Schema::Contents,
            Hosted::Stored,
            json!({ "cachedContent": "cachedContents/c" }),
        ),
        (
            Schema::Messages,
            Hosted::Fetch,
            json!({ "messages": [{ "content": [{ "type": "compaction", "signature": "s", "tool_changes": [
                { "type": "tool_addition", "tool": { "definition": { "type": "web_fetch_20250910" } } }
            ] }] }] }),
        ),
    ] {
        let body = sent.to_string();
        assert_eq!(refusal(schema, &body), Reason::NotInference);
        assert_eq!(edited(schema, &[kind], &body), body);
    }
    assert_untouched(
        Schema::Chat,
        &json!({ "model": "ft:gpt-4o:research-team::1" }),
    );
}
