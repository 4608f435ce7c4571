//! Each tool's name and arguments. The comments are what a model reads, and the names a contract.
//!
//! The gate knows an argument by its name: `path`, `command`, `cwd` and `url`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

/// A tool, as a model is told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// What to call it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    /// Reads a text file, or some of its lines.
    FilesystemRead {
        /// Absolute, or from the working folder.
        path: String,
        /// The first line, from 1.
        offset: Option<u64>,
        /// How many lines.
        limit: Option<u64>,
    },
    /// Creates or replaces a file, and any folders above it.
    FilesystemWrite { path: String, content: String },
    /// Replaces text in a file. It must occur exactly once, unless replace_all is set.
    FilesystemEdit {
        path: String,
        old_text: String,
        new_text: String,
        #[serde(default)]
        replace_all: bool,
    },
    /// Lists a folder: by default the working one.
    FilesystemList {
        #[serde(default)]
        path: String,
        /// How many entries to skip.
        #[serde(default)]
        offset: usize,
    },
    /// Finds files by name, or lines in them. It skips .git, dependencies and build output, unless
    /// the pattern names their folder.
    FilesystemSearch {
        /// A glob, such as *.py for any folder, or src/**/*.rs.
        pattern: String,
        /// The folder to search.
        #[serde(default)]
        path: String,
        /// Lists the lines that have this exact text.
        contains: Option<String>,
    },
    /// Deletes a file or an empty folder.
    FilesystemDelete {
        path: String,
        /// Also deletes a folder with all that it holds.
        #[serde(default)]
        recursive: bool,
    },
    /// Runs a line in sh, with no input, and returns its output. For a server, use process_start.
    TerminalExec {
        command: String,
        /// The folder to run in.
        #[serde(default)]
        cwd: String,
        /// Seconds until it is killed: 30 by default, and 3600 at most.
        timeout: Option<f64>,
        #[schemars(skip)]
        timeout_ms: Option<f64>,
    },
    /// Shows the branch, and which files have changed.
    GitStatus {
        /// A folder in the repository.
        #[serde(default)]
        cwd: String,
    },
    /// Shows the changes that are not staged, or those that are.
    GitDiff {
        #[serde(default)]
        cwd: String,
        #[serde(default)]
        staged: bool,
    },
    /// Lists the latest commits.
    GitLog {
        #[serde(default)]
        cwd: String,
        /// How many: 10 by default.
        count: Option<u32>,
    },
    /// Stages every change, and commits.
    GitCommit {
        #[serde(default)]
        cwd: String,
        message: String,
    },
    /// Lists the branches. With a name, switches to that one, and creates it if need be.
    GitBranch {
        #[serde(default)]
        cwd: String,
        name: Option<String>,
    },
    /// Pushes a branch, never by force.
    GitPush {
        #[serde(default)]
        cwd: String,
        /// By default, origin.
        remote: Option<String>,
        /// By default, the current one.
        branch: Option<String>,
    },
    /// Starts a line in sh in the background, and returns its id.
    ProcessStart {
        command: String,
        #[serde(default)]
        cwd: String,
    },
    /// Lists what process_start has started, and the long outputs that are kept.
    ProcessList {},
    /// Reads a process's output: by default, what is new since the last read.
    ProcessOutput {
        id: u32,
        /// The byte to start at.
        offset: Option<usize>,
        /// Seconds to wait for new output, or for its end.
        wait: Option<f64>,
    },
    /// Signals a process, and all that it started.
    ProcessKill {
        id: u32,
        /// Its number. The default is 15; 9 cannot be ignored.
        signal: Option<i32>,
    },
    /// Makes an HTTP request from inside the sandbox, under its network policy. It follows no redirect.
    HttpRequest {
        url: String,
        /// GET by default, or POST with a body.
        method: Option<String>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        body: Option<String>,
        /// In seconds: 30 by default.
        timeout: Option<f64>,
    },
    /// Returns a picture of the desktop. To open the browser there, process_start "chromium URL".
    ScreenScreenshot {},
    /// Clicks at a point, in pixels from the top left.
    ScreenClick {
        x: u16,
        y: u16,
        #[serde(default)]
        button: Button,
        /// 2 is a double click.
        count: Option<u8>,
    },
    /// Types text into the window that has the focus.
    ScreenType { text: String },
    /// Presses keys, one after another.
    ScreenKey {
        /// X names with spaces between them, such as "ctrl+l" or "Tab Return".
        keys: String,
    },
    /// Turns the mouse's wheel at a point.
    ScreenScroll {
        x: u16,
        y: u16,
        direction: Direction,
        /// In notches: 3 by default.
        amount: Option<u8>,
    },
    /// Drags from one point to another, with the left button.
    ScreenDrag { x: u16, y: u16, to_x: u16, to_y: u16 },
}

/// The numbers are X's.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
pub enum Button {
    #[default]
    Left = 1,
    Middle,
    Right,
}

/// The numbers are those of X's buttons.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(description = "")]
pub enum Direction {
    Up = 4,
    Down,
    Left,
    Right,
}

impl Order {
    /// Returns `None` if there is no such tool.
    pub fn parse(tool: &str, arguments: &Value) -> Result<Option<Self>> {
        if tools().iter().all(|known| known.name != tool) {
            return Ok(None);
        }
        let mut given = match arguments {
            Value::Object(given) => given.clone(),
            Value::Null => Map::new(),
            _ => return Err(Error::Invalid("give the arguments as an object".into())),
        };
        // Some models fill what they leave out with null.
        given.retain(|_, value| !value.is_null());
        let wrong = |error| Error::Invalid(format!("the arguments are wrong: {error:.300}"));
        serde_json::from_value(json!({ tool: given })).map_err(|error| wrong(error.to_string()))
    }
}

pub fn tools() -> &'static [Tool] {
    static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
        let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
        let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
        let schema = generator.into_root_schema_for::<Order>().to_value();
        schema["oneOf"].as_array().into_iter().flatten().filter_map(describe).collect()
    });
    &TOOLS
}

/// Leaves out what some providers of models refuse in a schema.
fn simplify(schema: &mut Schema) {
    schema.remove("format");
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(first) = types.first().cloned()
    {
        schema.insert("type".into(), first);
    }
}

fn describe(variant: &Value) -> Option<Tool> {
    let (name, schema) = variant["properties"].as_object()?.iter().next()?;
    let mut input_schema = schema.as_object()?.clone();
    input_schema.entry("properties").or_insert(json!({}));
    // A client that checks would refuse the other spelling of a timeout.
    input_schema.remove("additionalProperties");
    let description = variant["description"].as_str()?.replace('\n', " ");
    Some(Tool { name: name.clone(), description, input_schema })
}
