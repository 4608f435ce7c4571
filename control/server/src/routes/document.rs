//! What the OpenAPI document has beside its routes' own descriptions.

use caged_api as api;
use utoipa::OpenApi;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Object, Ref, RefOr, Required, Type};

#[derive(OpenApi)]
#[openapi(
    info(title = "Caged", description = "Sandboxes for AI coding agents, on the record."),
    security(("key" = [])),
    components(schemas(
        api::Problem, api::ProcessReport, api::ProcessRequest, api::TerminalReport,
        api::TerminalRequest,
    ))
)]
struct Document;

pub fn start() -> openapi::OpenApi {
    Document::openapi()
}

/// Adds what all operations share: the key, and the problem that any of them may answer.
pub fn complete(mut document: openapi::OpenApi) -> openapi::OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    let problem = openapi::ResponseBuilder::new()
        .description("Why it failed")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        // One handler may serve two methods, but an operation's id is its own.
        if let (Some(get), Some(post)) = (&mut item.get, &item.post)
            && get.operation_id == post.operation_id
        {
            get.operation_id = post.operation_id.as_ref().map(|id| format!("{id}_by_get"));
        }
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
            if let Some((_, rest)) = path.split_once("{*") {
                add_rest(operation, rest.trim_end_matches('}'));
            }
        }
        document.paths.paths.insert(path.replace("{*", "{"), item);
    }
    document
}

/// OpenAPI has no wildcard, so the rest of a path is described as one more parameter.
fn add_rest(operation: &mut Operation, name: &str) {
    let rest = ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Path)
        .required(Required::True)
        .description(Some("It may hold slashes."))
        .schema(Some(Object::with_type(Type::String)));
    operation.parameters.get_or_insert_default().push(RefOr::T(rest.build()));
}
