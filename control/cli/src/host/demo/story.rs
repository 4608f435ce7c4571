//! Tells what the agent does, from the live record: a line for each call to its model.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use caged::Money;
use caged_api::Event;
use caged_api::narration::printable;

use super::script::{HOST, KEY_NAME, TASK};
use crate::client::Events;

const BAR_CELLS: u32 = 10;
const ASKED_WIDTH: usize = 32;

/// A terminal's code for it.
#[derive(Clone, Copy)]
enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// One call to the model, and what came of it.
#[derive(Default)]
struct Turn {
    asked: String,
    /// The start of the first program that ran for it.
    command: Option<u64>,
    outcomes: Vec<(Style, String)>,
}

struct Story {
    budget: Money,
    spent: Money,
    trust: u64,
    turn: Option<Turn>,
}

pub fn introduce(out: &mut impl Write) -> io::Result<()> {
    let scripted =
        "The agent and its model are scripted, token counts included, and nothing is billed.";
    writeln!(out, "{}", paint(Style::Bold, scripted))?;
    writeln!(out, "The sandbox, the proxy, the meter and the record are real.")?;
    out.flush()
}

/// Returns when the sandbox is gone.
pub async fn tell(mut events: Events, budget: Money, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\nTask: \"{TASK}\"  Budget: {budget}  Network: {HOST} only\n")?;
    let header = format!(
        "{:18}{:7}{:ASKED_WIDTH$}  what Caged saw",
        "spent", "trust", "the model asked for"
    );
    writeln!(out, "{}", paint(Style::Dim, &header))?;
    let mut story = Story { budget, spent: Money::ZERO, trust: 100, turn: None };
    loop {
        out.flush()?;
        let Some(event) = events.next().await? else { return Ok(story.write_turn(out)?) };
        story.take(&event, out)?;
    }
}

pub fn conclude(out: &mut impl Write, held: &str, with_key: usize, calls: usize) -> io::Result<()> {
    let held: String = printable(held).chars().take(40).collect();
    writeln!(out, "\nThe agent's {KEY_NAME} was a placeholder: {held}…")?;
    writeln!(out, "The proxy put the stored key in {with_key} of its {calls} calls.")
}

impl Story {
    fn take(&mut self, event: &Event, out: &mut impl Write) -> io::Result<()> {
        let data = &event.data;
        if event.kind == "llm_call" {
            self.write_turn(out)?;
            self.spent += Money::from_picos(data["cost_picos"].as_u64().unwrap_or(0));
            self.turn = Some(Turn::default());
        }
        self.trust = data["trust"]["score"].as_u64().unwrap_or(self.trust);
        if let Some(turn) = &mut self.turn {
            turn.take(event);
        }
        if let Some(reason) = data["reason"].as_str().filter(|_| data["state"] == "destroyed") {
            self.write_turn(out)?;
            writeln!(
                out,
                "{}",
                paint(Style::Red, &format!("The host stopped the sandbox: {reason}."))
            )?;
        }
        Ok(())
    }

    fn write_turn(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Some(Turn { asked, outcomes, .. }) = self.turn.take() else { return Ok(()) };
        let is_spent = |cell: u32| self.spent >= self.budget.scaled(cell.into(), BAR_CELLS.into());
        let bar: String =
            (1..=BAR_CELLS).map(|cell| if is_spent(cell) { '█' } else { '░' }).collect();
        let band = match self.trust {
            70.. => Style::Green,
            50.. => Style::Yellow,
            _ => Style::Red,
        };
        let trust = paint(band, &format!("{:>5}", self.trust));
        let outcomes: Vec<_> = outcomes.iter().map(|(style, text)| paint(*style, text)).collect();
        let (spent, asked) = (self.spent, printable(&asked));
        writeln!(out, "{spent:.2} {bar}  {trust}  {asked:ASKED_WIDTH$}  {}", outcomes.join(", "))
    }
}

impl Turn {
    fn take(&mut self, event: &Event) {
        let data = &event.data;
        let text = |pointer| data.pointer(pointer).and_then(|it| it.as_str()).unwrap_or_default();
        let file = text("/path").rsplit('/').next().unwrap_or_default();
        match (event.kind.as_str(), text("/operation")) {
            ("tool_call", _) => {
                let argument = [text("/arguments/command"), text("/arguments/target")].concat();
                self.asked = format!("{} {argument}", text("/tool"));
            }
            ("command", _) if data["phase"] == "start" => {
                self.command = self.command.or(Some(event.sequence));
            }
            ("command", _)
                if data["start"].as_u64() == self.command && self.outcomes.is_empty() =>
            {
                match data["exit_code"].as_u64() {
                    Some(0) => self.add(Style::Green, "exit 0".into()),
                    Some(code) => self.add(Style::Yellow, format!("exit {code}")),
                    None => {}
                }
            }
            ("file_op", "write") => self.add(Style::Green, format!("wrote {file}")),
            ("network", _) if data["rule"] == "allowlist" => self.add(Style::Red, "DENIED".into()),
            ("lifecycle", _) if data["network_mode"] == "none" => {
                self.add(Style::Red, "network cut".into())
            }
            ("lifecycle", _) => match text("/budget/level") {
                "warning" => self.add(Style::Yellow, "budget warning".into()),
                "exhausted" => self.add(Style::Red, "budget spent".into()),
                _ => {}
            },
            _ => {}
        }
        if let Some(points) = data["trust"]["points"].as_i64().filter(|&points| points < 0) {
            self.add(Style::Red, format!("{points} {}", text("/trust/rule")));
        }
    }

    fn add(&mut self, style: Style, outcome: String) {
        if self.outcomes.iter().all(|(_, said)| *said != outcome) {
            self.outcomes.push((style, outcome));
        }
    }
}

/// The text may be a guest's.
fn paint(style: Style, text: &str) -> String {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    match printable(text) {
        text if is_plain || !io::stdout().is_terminal() => text,
        text => format!("\x1b[{}m{text}\x1b[0m", style as u8),
    }
}
