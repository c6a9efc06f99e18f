//! Which requests name an endpoint.

use doberman_profiles::{Api, Rule};

use super::*;

fn endpoint(api: Api, paths: &[&str], request: &str) -> Option<Endpoint> {
    let rule = Rule {
        paths: paths.iter().map(|path| path.parse().unwrap()).collect(),
        .."a.test".parse().unwrap()
    };
    let (method, target) = request.split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(target);
    let request = request.header("content-type", "Application/JSON; charset=UTF-8");
    Endpoint::of(
        api,
        &rule,
        &request.body(()).unwrap().into_parts().0,
        &["code"],
    )
    .ok()
}

#[test]
fn only_inference_has_an_endpoint() {
    let cases = [
        (
            Api::Anthropic,
            "POST /v1/messages?beta=true, POST /v1/messages/count_tokens, GET /v1/models?limit=9,
            GET /v1/models/m-1, POST /team/anthropic/v1/messages?code=1, HEAD /api/hello,
            GET /api/claude_code/policy_limits",
            "POST /v1/files, GET /v1/files/f/content, POST /v1/messages/batches, POST /v1/skills,
            PUT /api/claude_code/settings, POST /v1/sessions/s/events,
            GET /v1/organizations/api_keys, GET /v1/messages, PUT /v1/messages,
            post /v1/messages, POST /v1/messages/, POST /v1/Messages, POST /v1/files/v1/messages,
            POST /v1/files/../messages, POST /v%31/files/v1/messages, POST /x;/v1/messages,
            POST /x/../v1/messages, POST //v1/messages, GET /v1/models/.., GET /v1/models/..%2ffiles,
            POST /v1/messages?_method=PUT, POST /v1/messages?beta=1;tools=x, POST /v1/responses",
        ),
        (
            Api::Openai,
            "POST /v1/responses, POST /v1/responses/compact, POST /v1/responses/input_tokens,
            POST /v1/chat/completions, POST /chat/completions, POST /v1/embeddings, POST /v1/moderations,
            GET /v1/models?client_version=1, GET /v1/models/ft:m:team::1, POST /openai/v1/responses?api-version=1",
            "POST /v1/files, POST /v1/uploads, POST /v1/batches, POST /v1/vector_stores, POST /v1/containers,
            POST /v1/fine_tuning/jobs, POST /v1/conversations, POST /v1/threads/t/messages, GET /v1/responses/r,
            GET /v1/chat/completions, POST /v1/chat/completions/c, DELETE /v1/models/m, POST /v1/images/edits,
            POST /v1/realtime/client_secrets, POST /v1/organization/invites, POST /v1/conversations/responses",
        ),
        (
            Api::Gemini,
            "POST /v1beta/models/m-2.5:streamGenerateContent?alt=sse, POST /v1/models/m:generateContent?key=k,
            POST /v1beta/models/m:countTokens, POST /v1beta/models/m:batchEmbedContents,
            GET /v1beta/models?pageSize=9, POST /v1beta/openai/chat/completions",
            "POST /upload/v1beta/files, POST /v1beta/cachedContents, POST /v1beta/interactions,
            POST /v1beta/models/m:batchGenerateContent, POST /v1beta/tunedModels, POST /batch,
            POST /v1beta/openai/files, GET /v1beta/models/m:generateContent,
            POST /v1beta/models/m:predict:generateContent, GET /v1beta/models?$httpMethod=POST,
            POST /v1beta/models/m:generateContent?contents.parts.fileData.fileUri=x",
        ),
    ];
    for (api, passing, refused) in cases {
        for request in passing.split(',').map(str::trim) {
            assert!(endpoint(api, &[], request).is_some(), "{request}");
        }
        for request in refused.split(',').map(str::trim) {
            assert_eq!(endpoint(api, &[], request), None, "{request}");
        }
    }
}

#[test]
fn a_rule_states_an_unusual_prefix() {
    let request = "POST /v1/team/openai/chat/completions";
    let call = Some(Endpoint::Call(Schema::Chat));
    assert_eq!(
        endpoint(Api::Openai, &["/v1/team/openai/**"], request),
        call
    );
    assert_eq!(endpoint(Api::Openai, &[], request), None);
    assert_eq!(endpoint(Api::Openai, &["/v1/**"], request), None);
    assert_eq!(
        endpoint(Api::Openai, &["/v1/**"], "POST /v1/files/v1/responses"),
        None
    );
}
