//! The tools for the screen, which run the sandbox's `xdotool` and `scrot`.

use std::time::Duration;

use serde_json::{Value, json};

use super::catalog::{Button, Direction};
use super::{ToolResult, Toolbox};
use crate::SandboxBuilder;
use crate::error::{Error, Result};
use crate::record::BlobKind;
use crate::record::entry::{Desktop, Entry};

type Point = (u16, u16);

const MEMORY_MIB: u32 = 1024;
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_PICTURE: usize = 8 << 20;
const MAX_TYPED_CHARS: usize = 4000;
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

/// Waits for a display that may still be starting, does what the arguments say, lets the windows
/// answer, and prints the screen.
const SCRIPT: &str = r#"set -e
if [ -z "$DISPLAY" ] || ! command -v xdotool >/dev/null || ! command -v scrot >/dev/null; then
  echo 'it has no screen; use the desktop template, or an image with DISPLAY, xdotool and scrot' >&2
  exit 1
fi
for _ in $(seq 200); do xdotool get_num_desktops >/dev/null 2>&1 && break; sleep 0.1; done
[ $# = 0 ] || { xdotool "$@" >&2; sleep 0.3; }
exec scrot --pointer --silent -"#;

/// Has a sandbox of the desktop template start its display.
pub fn equip_desktop(builder: &mut SandboxBuilder) {
    if builder.origin.as_ref().is_none_or(|origin| origin.parent.is_none())
        && builder.template.as_deref().is_some_and(caged_images::is_desktop)
    {
        builder.spec.env.insert(0, ("DISPLAY".into(), ":0".into()));
        builder.spec.services.entry("desktop".into()).or_insert_with(|| "start-desktop".into());
        builder.size.memory_mib = builder.size.memory_mib.max(MEMORY_MIB);
    }
}

impl Toolbox {
    pub(super) async fn screenshot(&self) -> Result<ToolResult> {
        let picture = self.act("screenshot", json!({}), &[]).await?;
        // A PNG's first chunk starts with these.
        let size = |at: usize| picture.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
        let [width, height] = [16, 20].map(|at| size(at).unwrap_or(0));
        let text = format!("The screen is {width} by {height} pixels");
        Ok(ToolResult { image: Some(picture), ..ToolResult::ok(text) })
    }

    pub(super) async fn click(
        &self,
        (x, y): Point,
        button: Button,
        count: Option<u8>,
    ) -> Result<ToolResult> {
        let count = count.unwrap_or(1).max(1);
        let steps = format!("mousemove {x} {y} click --repeat {count} --delay 50 {}", button as u8);
        self.input(
            "click",
            json!({ "x": x, "y": y, "button": button, "count": count }),
            &words(&steps),
        )
        .await
    }

    pub(super) async fn type_text(&self, text: &str) -> Result<ToolResult> {
        if text.chars().count() > MAX_TYPED_CHARS {
            return Err(Error::Invalid(format!(
                "type up to {MAX_TYPED_CHARS} characters at a time"
            )));
        }
        self.input("type", json!({ "text": text }), &["type", "--", text]).await
    }

    pub(super) async fn press(&self, keys: &str) -> Result<ToolResult> {
        // xdotool would obey a word that is one of its commands, such as `exec`, but not after a `+`.
        let guarded: Vec<_> = keys.split_whitespace().map(|key| format!("+{key}")).collect();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+_ ".contains(c);
        if guarded.is_empty() || keys.len() > MAX_TYPED_CHARS || !keys.chars().all(is_plain) {
            return Err(Error::Invalid(
                "give the X names of keys, as in ctrl+minus or Return".into(),
            ));
        }
        let steps: Vec<_> = ["key"].into_iter().chain(guarded.iter().map(String::as_str)).collect();
        self.input("key", json!({ "keys": keys }), &steps).await
    }

    pub(super) async fn scroll(
        &self,
        (x, y): Point,
        direction: Direction,
        amount: Option<u8>,
    ) -> Result<ToolResult> {
        let amount = amount.unwrap_or(3).max(1);
        let steps =
            format!("mousemove {x} {y} click --repeat {amount} --delay 20 {}", direction as u8);
        let details = json!({ "x": x, "y": y, "direction": direction, "amount": amount });
        self.input("scroll", details, &words(&steps)).await
    }

    pub(super) async fn drag(&self, (x, y): Point, (to_x, to_y): Point) -> Result<ToolResult> {
        // Many programs begin a drag only after a first move.
        let (half_x, half_y) = (x.midpoint(to_x), y.midpoint(to_y));
        let steps = format!(
            "mousemove {x} {y} mousedown 1 sleep 0.1 mousemove {half_x} {half_y} sleep 0.1 \
             mousemove {to_x} {to_y} sleep 0.1 mouseup 1"
        );
        self.input("drag", json!({ "x": x, "y": y, "to_x": to_x, "to_y": to_y }), &words(&steps))
            .await
    }

    async fn input(
        &self,
        action: &'static str,
        details: Value,
        steps: &[&str],
    ) -> Result<ToolResult> {
        self.act(action, details, steps).await.map(|_| ToolResult::ok("Done"))
    }

    /// Has `xdotool` take these steps. Records that with the screen after them, and returns the screen.
    async fn act(&self, action: &'static str, details: Value, steps: &[&str]) -> Result<Vec<u8>> {
        let script = self.sandbox.shell(SCRIPT).arg("screen").args(steps);
        let output = script.timeout(PATIENCE).output_limit(MAX_PICTURE).output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        // xdotool only warns of a key that it does not know.
        if !output.stdout.starts_with(PNG) || said.contains("No such key name") {
            return Err(Error::Invalid(format!("cannot use the screen: {:.500}", said.trim())));
        }
        let (run, picture) = (self.sandbox.running().await?, &output.stdout[..]);
        let details = if run.warden.keep_prompts { details } else { json!({}) };
        let entry = |blob| Entry::Desktop(Desktop { action, details, blob });
        run.log.push_with(Some((BlobKind::Screenshot, picture)), None, entry);
        Ok(output.stdout)
    }
}

fn words(steps: &str) -> Vec<&str> {
    steps.split(' ').collect()
}
