//! Carries messages to and from the guest's name server.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::timeout;

use crate::stack::{Datagrams, Knock};
use crate::{Context, dns};

/// How long a resolver's socket is expected to send more.
const UDP_IDLE: Duration = Duration::from_secs(1);
const TCP_IDLE: Duration = Duration::from_secs(30);

/// Answers are sent whole whatever their length, since the link's frames have room.
pub async fn serve_dns_udp(context: Rc<Context>, flow: Datagrams) {
    let Datagrams { mut inbox, outbox, evicted } = flow;
    let serve = async {
        while let Ok(request) = timeout(UDP_IDLE, inbox.receive()).await {
            if let Some(response) = dns::answer(&context, &request).await {
                outbox.send(&response);
            }
        }
    };
    tokio::select! {
        biased;
        () = serve => {}
        _ = evicted => {}
    }
}

pub async fn serve_dns_tcp(context: Rc<Context>, knock: Knock) {
    let guest = knock.accept();
    let exchange = async || {
        if !guest.readable().await? {
            guest.shut_down().await?;
            guest.delivered().await;
            return Ok(false);
        }
        let mut len = [0; 2];
        guest.read_exact(&mut len).await?;
        let mut request = vec![0; u16::from_be_bytes(len).into()];
        guest.read_exact(&mut request).await?;
        let response = dns::answer(&context, &request).await.ok_or(io::ErrorKind::InvalidData)?;
        let len = u16::try_from(response.len()).map_err(io::Error::other)?;
        guest.write_all(&[&len.to_be_bytes(), response.as_slice()].concat()).await?;
        Ok::<_, io::Error>(true)
    };
    let serve = async { while let Ok(Ok(true)) = timeout(TCP_IDLE, exchange()).await {} };
    tokio::select! {
        () = serve => {}
        () = guest.aborted() => {}
    }
}
