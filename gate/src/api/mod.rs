//! What the gate understands of model providers, as plain synchronous values.
//!
//! A provider fetches URLs and calls remote tools for its caller, which would make an allowed host a
//! relay to every other. So under a rule with `api`, a request must name a known [`Endpoint`], and its
//! body gets a [`Review`], which says what to take out and what must not change.
//!
//! Endpoints, query parameters, a request's own fields and tools pass only if they are listed here.
//! The review goes where the provider reads instructions, and never into a client tool's schema,
//! arguments or results, which may look like anything.

mod anthropic;
mod endpoint;
mod gemini;
mod json;
mod openai;
mod review;
#[cfg(test)]
mod tests;

use doberman_log::Reason;
use doberman_profiles::Hosted;
use doberman_secrets::Memory;

pub use self::endpoint::{Endpoint, Schema};
use self::json::Value;
pub use self::review::{Fixed, Review};
use crate::policy::Denial;

/// Reviews a decoded body. `allowed` is the rule's `hosted`.
pub fn review(
    schema: Schema,
    allowed: &[Hosted],
    body: &[u8],
    memory: &Memory,
) -> Result<Review, Denial> {
    let request = Value::parse(body)?.object()?;
    let mut review = Review::new(allowed, memory)?;
    match schema {
        Schema::Messages => anthropic::messages(&mut review, &request)?,
        Schema::Responses => openai::responses(&mut review, &request)?,
        Schema::Chat => openai::chat(&mut review, &request)?,
        Schema::Moderation => openai::moderation(&mut review, &request)?,
        Schema::Prompt => openai::prompt(&mut review, &request)?,
        Schema::Search => review.require(Hosted::Search, "it is a search")?,
        Schema::Contents => gemini::contents(&mut review, &request)?,
        Schema::WrappedContents => gemini::wrapped_contents(&mut review, &request)?,
    }
    Ok(review.sorted())
}

fn not_inference(detail: &'static str) -> Denial {
    Denial::new(Reason::NotInference, detail)
}

fn malformed(detail: &'static str) -> Denial {
    Denial::new(Reason::BadRequest, detail)
}
