//! The Gemini API, as in version 3.12 of its Python SDK and in Gemini CLI.
//!
//! Its servers take each name in camel case or snake case, and one object in place of a list.

use doberman_profiles::Hosted;

use super::json::Object;
use super::review::{Left, Review, note};
use super::{Schema, openai};
use crate::policy::Denial;

#[rustfmt::skip]
pub const PARAMETERS: [&str; 9] = [
    "$alt", "%24alt", "alt", "key", "page_size", "page_token", "pageSize", "pageToken", "prettyPrint",
];

#[rustfmt::skip]
const VERBS: [&str; 5] = [
    "batchEmbedContents", "countTokens", "embedContent", "generateContent", "streamGenerateContent",
];
#[rustfmt::skip]
const HARMLESS_FIELDS: &[&str] = &[
    "cache_control", "cached_content", "content", "contents", "continuation_token", "embed_content_config",
    "generate_content_request", "generation_config", "labels", "model", "output_dimensionality", "requests",
    "safety_settings", "service_tier", "session_id", "store", "system_instruction", "task_type", "title",
    "tool_config", "tools",
];
#[rustfmt::skip]
const WRAPPING_FIELDS: &[&str] = &["enabled_credit_types", "model", "project", "request", "user_prompt_id"];
const CLIENT_TOOLS: &[&str] = &["computer_use", "function_declarations"];
const HOSTED_TOOLS: &[(&str, Hosted)] = &[
    ("code_execution", Hosted::Code),
    ("enterprise_web_search", Hosted::Search),
    ("exa_ai_search", Hosted::Search),
    ("file_search", Hosted::Stored),
    ("google_maps", Hosted::Search),
    ("google_search", Hosted::Search),
    ("google_search_retrieval", Hosted::Search),
    ("mcp_servers", Hosted::Mcp),
    ("parallel_ai_search", Hosted::Search),
    ("url_context", Hosted::Fetch),
];
/// How the name of a file starts that the account has uploaded.
const OWN_FILES: &str = "https://generativelanguage.googleapis.com/v1beta/files/";
/// Gemini CLI puts this on calls that have no signature.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
const NOTE: &str = note!("");

pub fn is_lookup(path: &[&str]) -> bool {
    match path {
        ["models"] => true,
        ["models", model] => !model.contains(':'),
        ["openai", rest @ ..] => openai::is_lookup(rest),
        _ => false,
    }
}

pub fn schema(path: &[&str]) -> Option<Schema> {
    match path {
        ["models" | "tunedModels", call] => {
            let (_model, verb) = call.split_once(':')?;
            VERBS.contains(&verb).then_some(Schema::Contents)
        }
        [call] => {
            let verb = call.strip_prefix("v1internal:")?;
            VERBS.contains(&verb).then_some(Schema::WrappedContents)
        }
        ["openai", rest @ ..] => openai::schema(rest),
        _ => None,
    }
}

pub fn contents(review: &mut Review, request: &Object<'_>) -> Result<(), Denial> {
    if request.field("cached_content").is_some() {
        review.require(Hosted::Stored, "cached content may bring hosted tools")?;
    }
    review.check_fields(request, HARMLESS_FIELDS, &[])?;
    if review.sift(request, "tools", tool)? == Left::Nothing {
        review.tidy(request, &["tools", "tool_config"])?;
    }
    for name in ["system_instruction", "contents", "content"] {
        review.each(request, name, |review, content| {
            review.each(content, "parts", part)
        })?;
    }
    // Counting tokens and embedding in a batch wrap whole requests.
    review.each(request, "generate_content_request", contents)?;
    review.each(request, "requests", contents)
}

pub fn wrapped_contents(review: &mut Review, wrapper: &Object<'_>) -> Result<(), Denial> {
    review.check_fields(wrapper, WRAPPING_FIELDS, &[])?;
    review.each(wrapper, "request", contents)
}

/// One object may offer several tools, each in a field. Returns whether all of it is gone.
fn tool(review: &mut Review, tool: &Object<'_>) -> Result<bool, Denial> {
    let is_emptied = review.check_fields(tool, CLIENT_TOOLS, HOSTED_TOOLS)? == Left::Nothing;
    if is_emptied {
        review.edit(&tool.range, "")?;
    }
    Ok(is_emptied)
}

fn part(review: &mut Review, part: &Object<'_>) -> Result<(), Denial> {
    let signature = part.get("thought_signature");
    if signature.is_some_and(|signature| signature.literal() != Some(NO_SIGNATURE)) {
        review.keep_signed(&part.range)?;
    }
    if names_remote_file(review, part)? && review.replace(&part.range, NOTE, Hosted::Urls)? {
        return Ok(());
    }
    review.each(part, "function_response", |review, response| {
        // No text may stand among these.
        review.sift(response, "parts", |review, media| {
            Ok(names_remote_file(review, media)? && review.remove(&media.range, Hosted::Urls)?)
        })?;
        Ok(())
    })
}

fn names_remote_file(review: &mut Review, part: &Object<'_>) -> Result<bool, Denial> {
    if let Some(inline) = part.object("inline_data")?
        && let Some(data) = inline.get("data")
    {
        review.keep_attachment(data)?;
    }
    let Some(file) = part.object("file_data")? else {
        return Ok(false);
    };
    Ok(!file.word("file_uri").is_some_and(|uri| is_own_file(&uri)))
}

fn is_own_file(uri: &str) -> bool {
    let is_id = |id: &str| {
        id.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    uri.strip_prefix(OWN_FILES).is_some_and(is_id)
}
