//! A sandbox's ports, and who may see their previews.

use std::num::NonZeroU16;

use axum::Json;
use caged_api::{Port, PreviewLink, Protect};

use crate::app::App;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::previews::Preview;
use crate::problem::Result;

/// Where SSH, mail, databases, caches, brokers and VNC usually listen.
const NOT_HTTP: [u16; 11] = [22, 25, 1433, 1883, 3306, 5432, 5672, 5900, 6379, 11211, 27017];

const MAX_LISTED: usize = 256;

/// Lists the TCP ports that something in the sandbox listens on.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/ports", tag = "ports",
    responses((status = 200, body = [Port])))]
pub async fn list_ports(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Port>>> {
    let sandbox = caller.sandbox(&id).await?;
    let ports = sandbox.ports().await?.into_iter().take(MAX_LISTED);
    let previews = ports.map(|port| Preview { sandbox: sandbox.id().into(), port });
    previews.map(|preview| describe(&caller.app, &preview)).collect::<Result<_>>().map(Json)
}

/// Sets or removes a preview's password. The port need not be in use yet.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/ports/{port}/protect", tag = "ports",
    params(("id" = String, Path), ("port" = u16, Path)), request_body = Protect,
    responses((status = 200, body = Port)))]
pub async fn protect(
    caller: Caller,
    Path((id, port)): Path<(String, NonZeroU16)>,
    Input(Protect { password }): Input<Protect>,
) -> Result<Json<Port>> {
    let preview = find(&caller, &id, port).await?;
    preview.set_password(&caller.app, password).await?;
    describe(&caller.app, &preview).map(Json)
}

/// Makes a link that frees one browser from the preview's password and rate limit.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/ports/{port}/link", tag = "ports",
    params(("id" = String, Path), ("port" = u16, Path)),
    responses((status = 200, body = PreviewLink)))]
pub async fn owner_link(
    caller: Caller,
    Path((id, port)): Path<(String, NonZeroU16)>,
) -> Result<Json<PreviewLink>> {
    Ok(Json(PreviewLink { url: find(&caller, &id, port).await?.owner_url(&caller)? }))
}

async fn find(caller: &Caller, which: &str, port: NonZeroU16) -> Result<Preview> {
    Ok(Preview { sandbox: caller.sandbox(which).await?.id().into(), port: port.get() })
}

fn describe(app: &App, preview: &Preview) -> Result<Port> {
    let is_http = !NOT_HTTP.contains(&preview.port);
    Ok(Port {
        port: preview.port,
        protocol: if is_http { "http" } else { "tcp" }.into(),
        preview_url: is_http.then(|| preview.url(app)),
        protected: app.accounts.preview_password(&preview.sandbox, preview.port)?.is_some(),
    })
}
