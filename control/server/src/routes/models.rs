//! Passes an outside agent's calls to models through its sandbox's proxy, and so through its meter.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use axum::response::Response;
use caged::ModelConnection;
use hyper_util::rt::TokioIo;

use crate::caller::Caller;
use crate::extract::Path;
use crate::problem::{Refusal, Result};

pub const ROUTE: &str = "/v1/sandboxes/{id}/llm/{provider}/{*path}";

/// Where a key of ours may be, beside `Authorization`. With the first, the others can be the agent's own.
pub const KEY_HEADERS: [&str; 3] = ["caged-key", "x-api-key", "x-goog-api-key"];

/// Each one's name, its host, and what its clients expect at the end of a base URL.
pub const PROVIDERS: [(&str, &str, &str); 5] = [
    ("anthropic", "api.anthropic.com", ""),
    ("gemini", "generativelanguage.googleapis.com", ""),
    ("openai", "api.openai.com", "/v1"),
    ("openrouter", "openrouter.ai", "/api/v1"),
    ("xai", "api.x.ai", "/v1"),
];

/// How our keys start. None may leave for a provider.
const OUR_KEYS: [&str; 2] = ["caged_ak_", "caged_sk_"];

/// Calls a model on the sandbox's meter and budget. The rest of the path is the provider's own.
///
/// The provider is `anthropic`, `gemini`, `openai`, `openrouter`, `xai` or any metered host. Send
/// your key as its API key, and the sandbox's secret takes its place. Or send yours as `Caged-Key`.
#[utoipa::path(method(get, post), path = "/v1/sandboxes/{id}/llm/{provider}/{*path}", tag = "gate",
    responses((status = 200, body = Object)))]
pub async fn call_model(
    caller: Caller,
    Path((id, provider, _path)): Path<(String, String, String)>,
    mut request: Request,
) -> Result<Response> {
    caller.check_writer()?;
    let host = PROVIDERS.iter().find(|(name, ..)| *name == provider).map_or(&*provider, |it| it.1);
    let ModelConnection { stream, authority, placeholder, .. } =
        caller.sandbox(&id).await?.connect_to_model(host).await?;

    // As it was sent, since the extracted one has been decoded.
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let target = format!("/{}", target.splitn(7, '/').last().unwrap_or_default());
    if has_our_key(target.as_bytes()) {
        return Err(Refusal::invalid("the address holds a key of Caged's; send it in a header"));
    }
    *request.uri_mut() = target.parse().map_err(|error| Refusal::internal(&error))?;
    *request.version_mut() = Version::HTTP_11;
    let authority = authority.parse().map_err(|error| Refusal::internal(&error))?;
    request.headers_mut().insert(header::HOST, authority);
    replace_keys(request.headers_mut(), placeholder.as_deref())?;

    let failed = |error: hyper::Error| {
        Refusal::new(
            StatusCode::BAD_GATEWAY,
            "proxy_failed",
            format!("the sandbox's proxy hung up: {error}"),
        )
    };
    let (mut sender, link) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    tokio::spawn(link);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    for name in
        [header::ALT_SVC, header::CONNECTION, header::SET_COOKIE, header::STRICT_TRANSPORT_SECURITY]
    {
        response.headers_mut().remove(name);
    }
    Ok(response.map(Body::new))
}

fn replace_keys(headers: &mut HeaderMap, placeholder: Option<&str>) -> Result<()> {
    headers.remove(KEY_HEADERS[0]);
    headers.remove(header::COOKIE);
    for (name, value) in headers.iter_mut().filter(|(_, value)| has_our_key(value.as_bytes())) {
        let placeholder = placeholder.ok_or_else(|| {
            Refusal::invalid(
                "the sandbox has no secret for this provider; make it with one, as in `--secrets \
                 OPENAI_API_KEY`, or send the provider's key, and Caged's as `Caged-Key`",
            )
        })?;
        let scheme = if name == header::AUTHORIZATION { "Bearer " } else { "" };
        let replaced = HeaderValue::try_from(format!("{scheme}{placeholder}"));
        *value = replaced.map_err(|error| Refusal::internal(&error))?;
    }
    Ok(())
}

fn has_our_key(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    OUR_KEYS.iter().any(|prefix| text.contains(prefix))
}
