//! TLS through the proxy, beside a direct connection. All of it stays in one namespace.

pub mod client;
mod site;

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use anyhow::{Result, ensure};
use bytes::Bytes;
use caged::{Isolation, Secret};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use rustls::crypto::CryptoProvider;

use crate::Options;
use crate::engine::Host;
use crate::engine::network::sample;
use crate::race::{Contender, race};
use crate::report::Report;

const METERED: &str = "api.anthropic.com";
const BULK: &str = "bulk.test";

/// With this many, a sum in milliseconds reads as a mean in microseconds.
const CHUNKS: usize = 1000;
const BULK_MIB: usize = 256;
const BLOCK_LEN: usize = 256 << 10;

/// The name of the client's key, and the real one.
const KEY: (&str, &str) = ("BENCH_KEY", "sk-ant-REDACTED");

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (host, program) = (Host::new()?, env::current_exe()?);
    let (address, root) = host.runtime.block_on(site::serve())?;
    let roots = host.home.path().join("root.pem");
    fs::write(&roots, root)?;
    let routes = [METERED, BULK].map(|name| format!("'{name}:443' = '{address}'\n")).concat();
    let config = format!("[egress]\nextra_ca = ['root.pem']\n[egress.routes]\n{routes}");
    fs::write(host.home.path().join("config.toml"), config)?;
    let sandbox = host.runtime.block_on(async {
        host.engine.set_secret(Secret::new(KEY.0, KEY.1).host(METERED).host(BULK)).await?;
        let builder = host.engine.sandbox().isolation(Isolation::Container).secret(KEY.0);
        let sandbox = builder.create().await?;
        sandbox.upload(&program, "/client").await.map(|_| sandbox)
    })?;

    let works = [
        (format!("the delays of {CHUNKS} streamed chunks, summed"), "stream", METERED),
        (format!("{BULK_MIB} MiB into the sandbox"), "down", BULK),
        (format!("{BULK_MIB} MiB out of the sandbox"), "up", BULK),
    ];
    for (title, work, name) in &works {
        for (version, protocol) in [("1.1", "http/1.1"), ("2", "h2")] {
            let args = [client::MODE, work, protocol, name];
            let proxied = Contender::new("Caged", || {
                let client = sandbox.command("/client").args(args).arg(format!("{name}:443"));
                let output = host.runtime.block_on(client.output())?;
                sample(&output.stdout, &output.stderr)
            });
            let direct = Contender::new("Direct", || {
                let mut client = Command::new(&program);
                client.args(args).arg(address.to_string()).env("SSL_CERT_FILE", &roots);
                let output = client.env(KEY.0, KEY.1).output()?;
                sample(&output.stdout, &output.stderr)
            });
            let results = race(vec![proxied, direct], options.runs)?;
            report.add(format!("Proxy, HTTP/{version}: {title}"), results);
        }
    }
    host.runtime.block_on(sandbox.destroy())?;
    let metered = sandbox.info().usage.tokens_out;
    ensure!(metered == (2 * (options.runs.get() + 1) * CHUNKS) as u64, "a call went unmetered");
    Ok(())
}

/// A container has the host's clock.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Text in no order, which gives the search for secrets some work.
fn block() -> Bytes {
    let states =
        std::iter::successors(Some(1u32), |it| Some(it.wrapping_mul(1_664_525).wrapping_add(1)));
    states.map(|state| b' ' + state.to_be_bytes()[0] % 95).take(BLOCK_LEN).collect()
}

/// A body of [`BULK_MIB`].
fn bulk() -> Body {
    let blocks = std::iter::repeat_n(block(), (BULK_MIB << 20) / BLOCK_LEN);
    StreamBody::new(stream::iter(blocks.map(|block| Ok(Frame::data(block))))).boxed_unsync()
}

async fn length_of(mut body: Incoming) -> hyper::Result<usize> {
    let mut len = 0;
    while let Some(frame) = body.frame().await {
        len += frame?.data_ref().map_or(0, Bytes::len);
    }
    Ok(len)
}

fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it is the provider that the product uses")]
    Arc::new(rustls::crypto::ring::default_provider())
}
