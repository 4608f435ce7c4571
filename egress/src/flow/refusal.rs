//! Tells a guest why its connection is refused, as well as its protocol allows.

use std::io;
use std::time::Duration;

use tokio::time::timeout;

use crate::Denial;
use crate::inspect::Dialect;
use crate::stack::Stream;

/// How long a client gets to speak. One that waits for its server is reset after that.
const PATIENCE: Duration = Duration::from_secs(1);

/// On these ports the client always speaks first, however slow it is.
pub const WEB_PORTS: [u16; 2] = [80, 443];
const WEB_PATIENCE: Duration = Duration::from_secs(30);

/// How long the guest gets to read the answer and close.
const LINGER: Duration = Duration::from_secs(5);

/// A fatal `access_denied` alert.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// Waits for the first bytes, to learn what the guest would understand.
pub async fn await_and_answer(guest: &Stream, port: u16, denial: &Denial) {
    let mut start = [0; 4];
    let patience = if WEB_PORTS.contains(&port) { WEB_PATIENCE } else { PATIENCE };
    if let Ok(Ok(())) = timeout(patience, guest.read_exact(&mut start)).await {
        let dialect = Dialect::of(start[0]);
        let may_be_a_method = start.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b' ');
        if dialect == Dialect::Tls || may_be_a_method {
            answer(guest, dialect, denial).await;
        }
    }
}

pub async fn answer(guest: &Stream, dialect: Dialect, denial: &Denial) {
    let message = match dialect {
        Dialect::Tls => TLS_ALERT.to_vec(),
        Dialect::Plain => forbidden(denial).into_bytes(),
    };
    if let Ok(Ok(())) = timeout(LINGER, guest.write_all(&message)).await {
        linger(guest).await;
    }
}

/// Closes in order, and lets the guest read what it was sent.
pub async fn linger(guest: &Stream) {
    let close = async {
        guest.shut_down().await?;
        // A reset now could destroy the answer before it is read.
        while guest.readable().await? {
            guest.consume(|bytes| Ok::<_, io::Error>(bytes.len()))?;
        }
        guest.delivered().await;
        Ok::<_, io::Error>(())
    };
    // A guest that does not wait for the answer gets the reset.
    let _ = timeout(LINGER, close).await;
}

/// Tools such as apt and git show only the status line, so the rule is named there too.
fn forbidden(denial: &Denial) -> String {
    let (rule, body) = (denial.rule, format!("Caged refused this request: {denial}\n"));
    format!(
        "HTTP/1.1 403 Forbidden by Caged (rule: {rule})\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\nCaged-Rule: {rule}\r\n\r\n{body}",
        body.len()
    )
}
