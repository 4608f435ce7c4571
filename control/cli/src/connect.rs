//! `caged connect`: a shell that outlasts our connection to it.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use caged_api::narration::quoted;
use caged_api::{TerminalReport, TerminalRequest, take_text};
use clap::Args;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use crate::args::Target;
use crate::client::{Client, Frame, Receiver, Sender};
use crate::console::{self, Output, RawMode, Signal, Signals};
use crate::sandbox::label;
use crate::text;

const DEFAULT_SESSION: &str = "main";
const CHUNK: usize = 64 << 10;

/// Undoes what a full-screen program that runs on has set: the other screen, a hidden cursor,
/// colours, the modes of keys and of pasting, and reports of the mouse and the focus.
const RESET: &str = "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1l\x1b>\x1b[<u\x1b[>4m\
                     \x1b[?2004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l";

#[derive(Args)]
pub struct ConnectArgs {
    #[command(flatten)]
    sandbox: Target,
    /// Which of its shells; a new name starts another
    #[arg(long, short, value_name = "NAME", default_value = DEFAULT_SESSION)]
    session: String,
    /// The key that, with Ctrl, leaves the shell running and returns
    #[arg(long, value_name = "KEY", default_value = "]", value_parser = DetachKey::parse)]
    detach_key: DetachKey,
}

enum End {
    Exited(i32),
    Detached,
    Signalled(Signal),
}

pub async fn connect(args: &ConnectArgs) -> Result<ExitCode> {
    let [rows, cols] = console::terminal_size()
        .context("`caged connect` needs a Unix terminal; without one, use `caged exec`")?;
    let client = Client::connect().await?;
    let sandbox = client.sandbox(&args.sandbox.name(&client).await?).await?;
    let request = client.get(&["sandboxes", &sandbox.id, "terminal"]);
    let request = request.query("rows", rows).query("cols", cols).query("session", &args.session);
    let (sender, receiver) = request.socket().await?;

    let (name, key) = (label(&sandbox), char::from(args.detach_key.0.to_ascii_uppercase()));
    text::say(&format!("connected to {name}; Ctrl-{key} detaches and leaves the shell running"));
    let end = attend(&sender, receiver, args.detach_key).await;
    if !matches!(end, Ok(End::Exited(_))) {
        // It fails only if the terminal is gone.
        let _ = writeln!(io::stderr(), "{RESET}");
    }
    match end? {
        End::Exited(code) => {
            return Ok(code.try_into().map_or(ExitCode::FAILURE, |code: u8| code.into()));
        }
        End::Signalled(signal) => signal.die(),
        End::Detached => {}
    }
    let session = match args.session.as_str() {
        DEFAULT_SESSION => String::new(),
        session => format!(" --session {}", quoted(session)),
    };
    text::say(&format!("detached; `caged connect {name}{session}` returns"));
    Ok(ExitCode::SUCCESS)
}

/// Joins our terminal to the shell's.
async fn attend(sender: &Sender, receiver: Receiver, detach_key: DetachKey) -> Result<End> {
    let mut signals = Signals::new().context("cannot handle signals")?;
    let raw_mode = RawMode::enter().context("cannot set the terminal")?;
    let [(keyboard, keys), (screen, shown)] = [CHUNK; 2].map(duplex);
    console::relay_input(keyboard)?;
    let relayed = console::relay_output(shown, Output::Standard)?;
    let end = tokio::select! {
        end = show(receiver, screen) => end,
        () = send_keys(sender, keys, detach_key) => Ok(End::Detached),
        end = follow_signals(sender, &mut signals, &raw_mode) => return end,
    };
    relayed.await.and(end)
}

async fn show(mut receiver: Receiver, mut screen: DuplexStream) -> Result<End> {
    loop {
        let frame = receiver.next().await.context("detached; `caged connect` returns")?;
        match frame {
            Frame::Report(TerminalReport::Output { data }) => {
                screen.write_all(data.as_bytes()).await?;
            }
            Frame::Report(TerminalReport::Exit { code }) => return Ok(End::Exited(code)),
            Frame::Report(TerminalReport::Error { message }) => bail!(message),
            _ => {}
        }
    }
}

/// Returns at the detach key, or when our terminal is gone.
async fn send_keys(sender: &Sender, mut keys: DuplexStream, detach_key: DetachKey) {
    let mut typed = Vec::with_capacity(CHUNK);
    while let Ok(1..) = keys.read_buf(&mut typed).await {
        let mut data = take_text(&mut typed);
        let detach_at = detach_key.find_in(&data);
        data.truncate(detach_at.unwrap_or(data.len()));
        if !data.is_empty() {
            // If the socket is closed, its reports say why.
            let _ = sender.request(&TerminalRequest::Input { data }).await;
        }
        if detach_at.is_some() {
            return;
        }
    }
}

async fn follow_signals(sender: &Sender, signals: &mut Signals, raw_mode: &RawMode) -> Result<End> {
    loop {
        match signals.next().await {
            signal if signal.is_ending() => return Ok(End::Signalled(signal)),
            Signal::Suspend => signals.suspend(Some(raw_mode))?,
            _ => {}
        }
        if let Some([rows, cols]) = console::terminal_size() {
            let _ = sender.request(&TerminalRequest::Resize { rows, cols }).await;
        }
    }
}

/// The character, in lower case, that is typed with Ctrl.
#[derive(Clone, Copy)]
struct DetachKey(u8);

impl DetachKey {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.to_ascii_lowercase().trim_start_matches("ctrl-").as_bytes() {
            // With Ctrl, these are Backspace, Tab and Enter.
            [b'h' | b'i' | b'j' | b'm'] => Err("the shell needs that key; choose another"),
            &[key @ (b'a'..=b'z' | b'\\' | b']' | b'^' | b'_')] => Ok(Self(key)),
            _ => Err(r"give a letter, or one of \ ] ^ _"),
        }
    }

    /// A program can have the terminal send keys in kitty's notation, or in xterm's.
    fn find_in(self, typed: &str) -> Option<usize> {
        let Self(key) = self;
        let control = char::from(key & 0x1f).to_string();
        let forms = [control, format!("\x1b[{key};5u"), format!("\x1b[27;5;{key}~")];
        forms.iter().filter_map(|form| typed.find(form)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_detach_key_is_found_in_every_notation() {
        let key = DetachKey::parse("Ctrl-]").unwrap();
        let found = ["a\x1d", "a\x1b[93;5u", "a\x1b[27;5;93~", "a]"].map(|keys| key.find_in(keys));
        assert_eq!(found, [Some(1), Some(1), Some(1), None]);
    }
}
