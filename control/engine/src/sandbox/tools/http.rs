//! The tool for HTTP. It runs the sandbox's curl, so its requests are the sandbox's own.

use std::collections::BTreeMap;

use hyper::Method;
use hyper::header::{HeaderName, HeaderValue};
use url::Url;

use super::{ToolResult, Toolbox};
use crate::error::{Error, Result};

/// The first keeps it from reading a file of options.
const CURL_OPTIONS: [&str; 5] = ["--disable", "--silent", "--show-error", "--globoff", "--include"];

impl Toolbox {
    pub(super) async fn fetch(
        &self,
        url: &str,
        method: Option<&str>,
        headers: &BTreeMap<String, String>,
        body: Option<&str>,
        seconds: Option<f64>,
    ) -> Result<ToolResult> {
        let invalid = |why: &str| Error::Invalid(why.into());
        // Written anew, so that curl finds the same host in it as the gate did.
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| invalid("give an address that starts with http:// or https://"))?;
        let method = method.unwrap_or(if body.is_some() { "POST" } else { "GET" }).to_uppercase();
        let method: Method = method.parse().map_err(|_| invalid("give a method such as GET"))?;

        let mut curl =
            self.sandbox.command("curl").args(CURL_OPTIONS).arg("--url").arg(url.as_str());
        // Otherwise it would wait for a body.
        curl = if method == Method::HEAD {
            curl.arg("--head")
        } else {
            curl.args(["--request", method.as_str()])
        };
        for (name, value) in headers {
            if name.parse::<HeaderName>().is_err() || value.parse::<HeaderValue>().is_err() {
                return Err(invalid("give each header a plain name, and a value of one line"));
            }
            curl = curl.arg("--header").arg(format!("{name}: {value}"));
        }
        self.finish(curl.args(body.iter().flat_map(|_| ["--data-binary", "@-"])), body, seconds)
            .await
    }
}
