//! Serves the tools over the Model Context Protocol: on a stream of lines, or by Streamable HTTP.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListPromptsResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::lines::{self, MAX_MESSAGE};
use super::{ToolResult, Toolbox};
use crate::Error;

/// How often a client that asked for progress hears that its call lives, so that it goes on waiting.
const PULSE: Duration = Duration::from_secs(10);

type Outcome<T> = Result<T, ErrorData>;

#[derive(Clone)]
struct Server {
    toolbox: Toolbox,
    /// Closes when a stream's client has gone. Over HTTP, each request is cancelled by itself.
    presence: Option<watch::Receiver<()>>,
}

impl Toolbox {
    /// Serves one MCP client, with a message to a line, until its input ends. Dropping the future
    /// ends its calls at once.
    pub async fn serve(
        &self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Unpin,
    ) {
        let (_present, presence) = watch::channel(());
        let server = Server { toolbox: self.clone(), presence: Some(presence) };
        let (lines, write) = lines::open(input, output);
        // A client that breaks the protocol has been told, if it could be.
        let _ = tokio::join!(async { server.serve(lines).await.ok()?.waiting().await.ok() }, write);
    }

    /// Answers one request of Streamable HTTP. It keeps no session, and refuses every web page.
    #[doc(hidden)]
    pub async fn answer_http(
        &self,
        request: Request<impl Body<Error: Display> + Send + 'static>,
    ) -> Response<BoxBody<Bytes, Infallible>> {
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_MESSAGE)
            .disable_allowed_hosts()
            .enforce_origin_validation();
        let server = Server { toolbox: self.clone(), presence: None };
        let sessions = Arc::new(NeverSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
        let mut response = service.handle(request).await;
        if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
            let error = json!({ "jsonrpc": "2.0", "id": null, "error": lines::too_long() });
            *response.body_mut() = Full::from(error.to_string()).boxed();
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        response
    }
}

impl Server {
    async fn client_gone(&self, context: &RequestContext<RoleServer>) {
        let hung_up = async { self.presence.clone()?.changed().await.err() };
        tokio::select! {
            Some(_) = hung_up => {}
            () = context.ct.cancelled() => {}
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let workdir = self.toolbox.locate("");
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("caged", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "These tools act in a Linux sandbox, whose working folder is {workdir}. Each call is \
                 recorded, and a policy may deny it or have it wait for a person."
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Outcome<ListToolsResult> {
        // Older clients refuse a tool that has any more fields.
        let describe = |it: &'static super::Tool| {
            Tool::new(&*it.name, &*it.description, it.input_schema.clone())
        };
        Ok(ListToolsResult::with_all_items(super::catalog::tools().iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Outcome<CallToolResponse> {
        let arguments = call.arguments.unwrap_or_default().into();
        let outcome = tokio::select! {
            biased;
            () = self.client_gone(&context) => return Err(ErrorData::invalid_request("it was cancelled", None)),
            outcome = self.toolbox.call(&call.name, arguments) => outcome,
            Some(never) = pulse(&context) => match never {},
        };
        let ToolResult { text, image, is_error } = match outcome {
            Err(Error::NotFound(why)) => return Err(ErrorData::invalid_params(why, None)),
            outcome => outcome.unwrap_or_else(|error| ToolResult::error(error.to_string())),
        };
        let image = image.map(|png| ContentBlock::image(BASE64_STANDARD.encode(png), "image/png"));
        let content = [ContentBlock::text(text)].into_iter().chain(image).collect();
        Ok(if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
            .into())
    }

    // Some clients ask for these whatever the capabilities say.
    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Outcome<ListResourcesResult> {
        Ok(ListResourcesResult::default())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Outcome<ListPromptsResult> {
        Ok(ListPromptsResult::default())
    }
}

/// Reports the seconds that pass, for as long as the client wants progress and can be told.
async fn pulse(context: &RequestContext<RoleServer>) -> Option<Infallible> {
    let (token, mut seconds) = (context.meta.get_progress_token()?, 0.0);
    loop {
        tokio::time::sleep(PULSE).await;
        seconds += PULSE.as_secs_f64();
        context
            .peer
            .notify_progress(ProgressNotificationParam::new(token.clone(), seconds))
            .await
            .ok()?;
    }
}
