//! A sandbox's ports, and connections to them from the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::task::{Context, Poll};

use caged_protocol::Task;
use tokio::io::{AsyncRead, AsyncWrite, Join, ReadBuf};

use super::{OutputStream, Process, Sandbox, Stdin};
use crate::error::{Error, Result};
use crate::guest::Purpose;

/// A TCP connection to a port in a sandbox. Shutting it down ends only the sending direction.
#[derive(Debug)]
pub struct Connection(Join<OutputStream, Stdin>);

impl Sandbox {
    /// The TCP ports on which something in the sandbox listens, in order.
    pub async fn ports(&self) -> Result<Vec<u16>> {
        let mut ports = self.running().await?.survey().await?.ports;
        ports.sort_unstable();
        ports.dedup();
        Ok(ports)
    }

    /// Connects to whatever listens on `port` in the sandbox, also on its loopback only.
    ///
    /// The agent makes the connection, so it works in every network mode.
    pub async fn connect(&self, port: u16) -> Result<Connection> {
        let run = self.running().await?;
        // The last one's error is reported, and only that one is always there.
        let addresses: [IpAddr; 3] = [
            Ipv6Addr::LOCALHOST.into(),
            caged_egress::GUEST.addr().into(),
            Ipv4Addr::LOCALHOST.into(),
        ];
        let task = Task::Connect(addresses.map(|address| (address, port).into()).into());
        let job =
            run.link.start(task, Purpose::Open, || None).await?.map_err(|error| Error::Guest {
                action: format!("connect to port {port}"),
                error: io::Error::from_raw_os_error(error.errno()),
            })?;
        let Process { stdout, stdin, .. } = Process::new(job, &run.link);
        let (reader, writer) = stdout.zip(stdin).ok_or_else(|| run.link.gone())?;
        Ok(Connection(tokio::io::join(reader, writer)))
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
